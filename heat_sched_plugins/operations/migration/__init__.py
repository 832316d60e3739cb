"""Plan and run the live migrations of ``repair`` and ``drain``."""
