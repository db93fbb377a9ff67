"""The driver, its scheduler and its actors. Only modules of this package import Ray, and only where they need it."""
