"""Benchmarks of accuracy on real and simulated plants, and of speed relative to baselines."""
