"""Simulated callers, rooms and carriers, which benchmarks and tests share."""
