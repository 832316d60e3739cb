"""A set of members to place under a set of policies."""

from collections.abc import Iterable, Sequence

from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.constraints import build_constraints
from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    IndexedProblem,
    Mask,
)


class Subproblem:
    """The whole problem, or a variant for a proof or an explanation.

    :param members: the members to place, by default all new ones. They must
        include the new members of the groups of ``policies``.
    """

    def __init__(
        self,
        indexed: IndexedProblem,
        policies: Iterable[Policy],
        members: Sequence[int] | None = None,
    ) -> None:
        self.indexed = indexed
        self.policies = tuple(policies)
        self.members = indexed.new_members if members is None else members
        self.constraints = build_constraints(indexed, self.policies)
        #: By member, the hosts that it could use if it were the only one.
        #: Members with equal masks share one array.
        self.allowed_hosts = {
            member: indexed.get_candidate_hosts(member)
            for member in self.members
        }
        for constraint in self.constraints:
            if constraint.is_hard:
                for restricted, hosts in constraint.iter_host_restrictions():
                    self.restrict_hosts(restricted, hosts)

    def restrict_hosts(self, members: Iterable[int], hosts: Mask) -> None:
        """Restrict the new members among ``members`` to ``hosts``."""
        for member in members:
            if self.indexed.initial_hosts[member] == UNASSIGNED:
                self.allowed_hosts[member] = self.indexed.intersect_masks(
                    self.allowed_hosts[member], hosts
                )
