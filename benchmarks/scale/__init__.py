"""The targets of docs/scale.md. Run each from the checkout's root, as `python -m benchmarks.scale.NAME`."""
