"""Samples to learn from, and the checks that they must pass."""
