"""Cameras, pixel windows and depth maps, in the one convention of docs/conventions.md."""

from distmvs.geometry.camera import Camera
from distmvs.geometry.depth_map import DepthMap, DepthRange
from distmvs.geometry.window import Window, split_into_tiles

__all__ = ["Camera", "DepthMap", "DepthRange", "Window", "split_into_tiles"]
