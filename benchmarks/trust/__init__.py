"""Benchmarks of confidence, calibration, quotes and decisions."""
