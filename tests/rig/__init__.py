"""Real services on loopback, and workers that misbehave, for tests and benchmarks."""
