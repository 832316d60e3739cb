"""The plugin module that Heat loads from ``plugin_dirs``.

Heat runs scanned files under its own package name and outside
``sys.modules``, so this one only imports from the installed package.
"""

from heat_sched_plugins.resources.mapping import resource_mapping

__all__ = ['resource_mapping']
