"""The private database and message servers of ``--production``."""

import os
import shutil

from heat_sched_plugins import exception


def find_program(name: str, directory: str, package: str) -> str:
    """Find a program in its Debian directory, or else on ``PATH``.

    :raises ConfigurationError: names the Debian ``package`` to install.
    """
    search_path = os.pathsep.join([directory, os.environ.get('PATH', '')])
    if path := shutil.which(name, path=search_path):
        return path
    raise exception.ConfigurationError(
        f'--production needs {name}. On Debian, install {package}.'
    )
