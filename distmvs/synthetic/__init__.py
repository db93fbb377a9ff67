"""Synthetic scenes with exact depth and normals, for training, tests and the demo."""
