"""Measure the planner against baselines."""
