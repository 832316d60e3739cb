"""The directory to list in Heat's ``plugin_dirs`` option."""
