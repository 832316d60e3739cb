"""Solve one pickled problem, and write a JSON result.

It imports only the model and the backend.
"""

import gc
import importlib
import json
import os
import pickle
import pkgutil


def solve_standard_input(backend_class: str) -> None:
    """Solve the problem on standard input, and write to standard output.

    :param backend_class: the backend, as ``module:attribute``.
    """
    # The backend may have been installed since the fork server started.
    importlib.invalidate_caches()
    # Redirect the backend's output, from Python or C, to the logged stream.
    result_file = os.fdopen(os.dup(1), 'w')
    os.dup2(2, 1)
    # Garbage collection would slow down unpickling, and free nothing.
    gc.disable()
    problem = pickle.load(os.fdopen(0, 'rb', closefd=False))
    gc.freeze()
    gc.enable()
    result = pkgutil.resolve_name(backend_class)().solve(problem)
    with result_file:
        json.dump(
            {
                'status': result.status.value,
                'placements': dict(result.placements),
                'conflict': result.conflict,
                'reason': result.reason,
                'optimal': bool(result.optimal),
            },
            result_file,
        )
