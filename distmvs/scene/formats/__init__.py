"""One reader per program. Each has `find`, which recognises its files in a folder, and `read`, giving a Project."""
