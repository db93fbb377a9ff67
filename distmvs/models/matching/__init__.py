"""Slanted-plane matching on the device, shared by the photometric model and by refinement."""
