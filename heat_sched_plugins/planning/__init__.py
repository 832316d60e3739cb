"""Turn a request and a cloud into a validated plan, with no I/O."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from heat_sched_plugins.planning.planner import Outcome, plan

__all__ = ['Outcome', 'plan']

# Hidden from type checkers, which would otherwise accept any attribute.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import the planner on first use.

        A solver subprocess imports this package, and would start more slowly
        if that imported stevedore and the matcher.
        """
        if name not in __all__:
            raise AttributeError(
                f'module {__name__!r} has no attribute {name!r}'
            )
        from heat_sched_plugins.planning import planner

        return getattr(planner, name)
