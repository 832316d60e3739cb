"""The heuristics. They are fast, but prove nothing."""
