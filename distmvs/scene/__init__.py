"""Scenes: views, their photos, and the readers of other programs' projects."""
