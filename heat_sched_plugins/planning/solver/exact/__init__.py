"""The exact solver. It starts slowly, but can prove its results."""
