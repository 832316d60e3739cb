"""Test the feasibility of a problem under other sets of policies."""

from collections.abc import Sequence

from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.counting_proofs import prove_infeasible
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.feasibility import find_feasible
from heat_sched_plugins.planning.solver.indexed_problem import IndexedProblem
from heat_sched_plugins.planning.solver.search_state import SearchState
from heat_sched_plugins.planning.solver.subproblem import Subproblem

#: The rejection is already certain, so no query justifies a long search.
_MAX_ROUNDS = 2


class FeasibilityOracle:
    """Answers feasibility queries on one problem until a deadline."""

    def __init__(self, indexed: IndexedProblem, deadline: Deadline) -> None:
        self.indexed = indexed
        self._deadline = deadline
        self._statuses: dict[frozenset[str], Status] = {}

    def find_counting_proof(self, policies: Sequence[Policy]) -> str | None:
        """Return why ``policies`` are infeasible, if counting proves it."""
        return prove_infeasible(self._build_state(policies))

    def get_status(self, policies: Sequence[Policy]) -> Status:
        """Return the cached result of a short search under ``policies``."""
        key = frozenset(map(repr, policies))
        if key not in self._statuses and self._deadline.remaining_seconds:
            state = self._build_state(policies)
            result = find_feasible(state, self._deadline, _MAX_ROUNDS)
            self._statuses[key] = result.status
        return self._statuses.get(key, Status.UNKNOWN)

    def _build_state(self, policies: Sequence[Policy]) -> SearchState:
        return SearchState(Subproblem(self.indexed, policies))
