"""One module for each schema version. Never edit a released one."""
