"""Poses for a folder that holds only photos, through pycolmap."""
