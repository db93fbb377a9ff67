"""From a scene to one task per reference view."""
