"""A simulated conveyor with exact truth, for the demo, tests and benchmarks."""
