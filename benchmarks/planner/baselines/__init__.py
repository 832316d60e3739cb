"""Other ways to place servers. Each takes a case and returns a result."""
