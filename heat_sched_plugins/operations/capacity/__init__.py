"""Answer ``capacity``, ``impact`` and ``defragment``."""
