"""Scores against a true cloud, mesh or depth maps."""
