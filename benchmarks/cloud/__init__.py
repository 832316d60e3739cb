"""Time the commands and the flow in Heat. ``__main__`` lists the parts."""
