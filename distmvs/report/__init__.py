"""Ways to look at a run: its report and the viewer."""
