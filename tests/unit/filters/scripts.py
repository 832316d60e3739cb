"""Run a script of this package in its own process."""

import json
import subprocess
import sys
from pathlib import Path


def run_script(module, *arguments):
    """Run a sibling module in a new process, and return its JSON output.

    The options of Nova, Cinder and Heat conflict, so no process can import
    two of them.
    """
    process = subprocess.run(
        [sys.executable, '-m', f'{__package__}.{module}', *arguments],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[3],
    )
    assert not process.returncode, process.stderr
    return json.loads(process.stdout)
