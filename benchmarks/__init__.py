"""Benchmarks; docs/benchmarks.rst has their methods and results."""
