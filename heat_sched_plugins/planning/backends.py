"""The solver backend interface, and the discovery of installed backends."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from typing import Protocol

from stevedore import named

from heat_sched_plugins.exception import BackendFailed, ConfigurationError
from heat_sched_plugins.model.problem import Problem, Result

LOG = logging.getLogger(__name__)

NAMESPACE = 'heat_sched.backends'


class Backend(Protocol):
    """A stevedore plugin in ``NAMESPACE``, constructed with no arguments."""

    def solve(self, problem: Problem) -> Result:
        """Place all new members, or return a reason, within the time limit."""


@dataclass(frozen=True)
class BackendPlugin:
    """A backend that is installed but not yet imported."""

    entry_point: EntryPoint

    @property
    def is_built_in(self) -> bool:
        return self.entry_point.module.startswith('heat_sched_plugins.')

    def load_solver(self) -> Callable[[Problem], object]:
        """Import the backend into this process and return its ``solve``.

        :raises BackendFailed: if the import or constructor raises. The
            returned function raises it if ``solve`` does.
        """
        with self.translate_errors('could not be loaded'):
            backend: Backend = self.entry_point.load()()

        def solve_problem(problem: Problem) -> object:
            with self.translate_errors('failed'):
                return backend.solve(problem)

        return solve_problem

    def build_error(self, failure: str) -> BackendFailed:
        """Build the error for users, given a predicate such as ``failed``."""
        return BackendFailed(
            f'The placement backend {self.entry_point.name} {failure}. The '
            f'operator can find the details in the log.'
        )

    @contextlib.contextmanager
    def translate_errors(self, failure: str) -> Iterator[None]:
        """Log any exception and raise ``build_error(failure)`` instead."""
        try:
            yield
        except Exception:
            LOG.exception('Backend %s %s.', self.entry_point.name, failure)
            # A chained exception could reveal host names.
            raise self.build_error(failure) from None


def find_backend(name: str) -> BackendPlugin:
    """Return the installed backend called ``name``, without importing it.

    :raises ConfigurationError: if there is none.
    """
    # With no names, the manager imports nothing. A faulty backend then has no
    # effect until it is used, which can be in a subprocess.
    manager: named.NamedExtensionManager[object]
    manager = named.NamedExtensionManager(NAMESPACE, names=[])
    entry_points = {
        entry_point.name: entry_point
        for entry_point in manager.list_entry_points()
    }
    if name not in entry_points:
        raise ConfigurationError(
            f'No placement backend is named {name!r}; the installed backends '
            f'are {", ".join(sorted(entry_points)) or "none"}.'
        )
    return BackendPlugin(entry_points[name])
