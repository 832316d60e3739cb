"""Explain why a request is infeasible, and suggest a relaxation."""
