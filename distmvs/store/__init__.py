"""What a run keeps: depth tiles, points by cell, and the manifest. docs/storage.md describes the layout."""
