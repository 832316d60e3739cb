"""Sphinx settings. Build with ``make docs``."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name('_ext')))

project = 'heat-sched-plugins'
extensions = ['oslo_config.sphinxext', 'resource_reference']
html_show_copyright = False
