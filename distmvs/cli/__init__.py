"""The `distmvs` command."""
