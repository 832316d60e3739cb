"""Simulate the lease scheduler against baselines."""
