"""From a stored run to the files that other programs open. `exporting.export` is the way in."""
