"""Generated frames and simulated recordings, for thresholds, tests, benchmarks and the demo."""
