"""Read and write cloud files: a cloud and its catalog as YAML or JSON."""

from heat_sched_plugins.cloudfile.reader import load
from heat_sched_plugins.cloudfile.writer import dump

__all__ = ['dump', 'load']
