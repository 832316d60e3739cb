"""The interface between the solver and the constraint of a policy type.

A *unit* is the set of servers and volumes of one direct member of a group.
"""

import abc
import collections
import random
from collections.abc import (
    Callable,
    Collection,
    Container,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
    Set,
)
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.solver.indexed_problem import (
    IndexedProblem,
    IntArray,
    Level,
    Mask,
    Vector,
)

#: An integer, or a linear expression of the integer programming library.
LinearExpression = Any

SharedState = TypeVar('SharedState')


def triangular_penalty(excess: int) -> int:
    """Return 1 + 2 + ... + ``excess``, or 0 if ``excess`` is not positive."""
    return excess * (excess + 1) // 2 if excess > 0 else 0


def update_count(counts: dict[int, int], key: int, delta: int) -> int:
    """Add ``delta`` to a count and return it. Delete a count of 0."""
    counts[key] = count = counts.get(key, 0) + delta
    if not count:
        del counts[key]
    return count


class Term(NamedTuple):
    """A linear expression, and an upper bound on its value."""

    expression: LinearExpression
    upper_bound: int

    def multiply_by(self, factor: int) -> 'Term':
        """Return the term times a non-negative ``factor``."""
        return Term(factor * self.expression, factor * self.upper_bound)


class DomainLimit(NamedTuple):
    """A limit on the number of domains that a constraint's members use."""

    max_domains: int
    #: A live view of the domains that the assigned members use.
    used_domains: Collection[int]


class SearchView(Protocol):
    """What a constraint may read of the search state."""

    #: Whether a greedy pass has already failed.
    is_capacity_scarce: bool

    def list_unassigned(self, members: Iterable[int]) -> list[int]:
        """Return those of ``members`` that have no host."""

    def get_max_members_per_host(self, members: Sequence[int]) -> Vector:
        """Bound how many of the unassigned ``members`` fit on each host."""

    def get_capacity_deficit(
        self,
        members: Iterable[int],
        level: Level,
        hosts: IntArray,
        domain_count: int = 1,
    ) -> Vector | None:
        """Return the fraction of demand that each host's domain lacks."""


class ModelBuilder(Protocol):
    """What a constraint may add to the integer program.

    The program has one count for each host and each class of interchangeable
    members, so a ``members`` argument must consist of whole classes. See
    ``Constraint.get_symmetry_key``. A *flag* is a term with the value 0 or 1.
    """

    #: Set by an encoding that excludes valid plans. It disables all proofs.
    is_overconstrained: bool

    def add_variable(self, upper_bound: int) -> Term:
        """Add an integer variable from 0 to ``upper_bound``."""

    def add_inequality(
        self, smaller: LinearExpression, larger: LinearExpression
    ) -> None:
        """Require ``smaller <= larger``."""

    def add_equality(
        self, first: LinearExpression, second: LinearExpression
    ) -> None:
        """Require ``first == second``."""

    def sum_terms(self, terms: Iterable[Term], constant: int = 0) -> Term:
        """Return the sum of ``terms`` and ``constant``."""

    def subtract_terms(self, constant: int, terms: Iterable[Term]) -> Term:
        """Return ``constant`` minus the sum of non-negative ``terms``."""

    def add_nonzero_flag(self, count: Term) -> Term:
        """Return a flag that is 1 if and only if ``count`` is positive."""

    def add_conjunction_flag(self, first: Term, second: Term) -> Term:
        """Return a flag that is 1 if both flags are, and otherwise free."""

    def bound_largest_sum(
        self, terms: Iterable[Term], term_count: int
    ) -> LinearExpression:
        """Return an attainable upper bound on the sum of the largest terms."""

    def iter_host_counts(
        self, members: Iterable[int]
    ) -> Iterator[tuple[int, Term]]:
        """Yield (host, number of ``members`` on it). Hosts can repeat."""

    def count_without_domain(
        self, members: Sequence[int], level: Level
    ) -> Term:
        """Return the number of ``members`` on hosts without a domain."""

    def get_domain_flags(
        self, members: Sequence[int], level: Level
    ) -> dict[int, Term]:
        """Return whether ``members`` use each domain that they can use."""

    def count_units_by_domain(
        self, units: Sequence[Sequence[int]], level: Level
    ) -> dict[int, Term]:
        """Return the number of ``units`` in each domain that they can use."""

    def add_crossing_flag(
        self, pair: tuple[int, int], level: Level, domain: int
    ) -> Term:
        """Return a flag that is 1 if just one of a pair is in ``domain``."""

    def bound_distance(self, pair: tuple[int, int]) -> LinearExpression:
        """Return an attainable upper bound on the distance of two members."""


class LinkContext:
    """Gives each constraint of a subproblem access to the others."""

    def __init__(
        self, indexed: IndexedProblem, constraints: Iterable['Constraint']
    ) -> None:
        self._indexed = indexed
        self._shared_states: dict[object, object] = {}
        #: By member, the constraints whose group contains it.
        self.constraints_by_member = collections.defaultdict[
            int, list['Constraint']
        ](list)
        for constraint in constraints:
            for member in constraint.units_by_member:
                self.constraints_by_member[member].append(constraint)

    def get_shared_state(
        self, factory: Callable[[IndexedProblem], SharedState]
    ) -> SharedState:
        """Return the result of ``factory``, called once per subproblem."""
        if factory not in self._shared_states:
            self._shared_states[factory] = factory(self._indexed)
        return cast(SharedState, self._shared_states[factory])


class Constraint(abc.ABC):
    """The solver's form of one policy, on member, host and domain indexes.

    A subclass must implement ``get_shortfall`` for the heuristics and
    ``encode_excesses`` for the exact solver. The defaults of all other methods
    and attributes give correct results. Overriding them makes the solver
    faster, or its explanations more specific.
    """

    #: Whether a plan still satisfies the policy after members are removed.
    holds_for_subsets: ClassVar[bool] = False
    #: Whether the greedy passes assign its members before all others.
    is_assigned_first: ClassVar[bool] = False
    #: Whether ``get_cost`` belongs to the second objective, the traffic cost.
    has_traffic_cost: ClassVar[bool] = False

    #: Set if the policy keeps its members within a few domains of ``level``.
    #: The search then moves them together, and a hard limit restricts the
    #: domains of a spread.
    domain_limit: DomainLimit | None = None
    #: Set if the policy selects hosts by their attributes. A hard selection
    #: restricts the domains of a spread.
    matching_hosts: Mask | None = None
    #: The traffic cost of one pair of members for each unit of distance.
    cost_per_distance = 0
    #: False if ``get_shortfall`` is 0 in every plan.
    can_have_shortfall = True

    def __init__(self, indexed: IndexedProblem, policy: Policy) -> None:
        self.indexed = indexed
        self.policy = policy
        self.is_hard = not policy.soft
        self.level = self._get_level()
        self.units = [
            indexed.get_member_indexes(paths)
            for paths in indexed.problem.request.get_direct_members(
                policy.group
            )
        ]
        #: By member of the group, the indexes of the units that contain it.
        self.units_by_member: dict[int, list[int]] = {}
        for unit_index, unit in enumerate(self.units):
            for member in unit:
                self.units_by_member.setdefault(member, []).append(unit_index)
        #: The servers and volumes to which the policy applies.
        self.members = list(self.units_by_member)
        #: Members outside the group whose hosts also affect the shortfall.
        self.affecting_members: list[int] = []
        #: By member, its host. The default ``record_assignment`` updates it.
        self.assigned_hosts: dict[int, int] = {}

    def _get_level(self) -> Level:
        return self.indexed.get_level(self.policy.level)

    # Required

    @abc.abstractmethod
    def get_shortfall(self) -> int:
        """Return the shortfall of the current assignments.

        While members are unassigned, return a lower bound on the shortfall of
        every complete plan that extends those assignments.
        """

    @abc.abstractmethod
    def encode_excesses(self, model: ModelBuilder) -> Iterator[Term]:
        """Yield terms whose triangular penalties add up to the shortfall."""

    # State

    def link_constraints(self, context: LinkContext) -> None:  # noqa: B027
        """Look up related constraints, once, before any assignment."""

    def record_assignment(self, member: int, host: int, delta: int) -> None:
        """Record that a member was assigned (1) or unassigned (-1).

        It is called for ``members`` and ``affecting_members``. Override it to
        maintain the shortfall incrementally.
        """
        if delta > 0:
            self.assigned_hosts[member] = host
        else:
            del self.assigned_hosts[member]

    def get_cost(self) -> int:
        """Return the constraint's current contribution to its objective."""
        return 0 if self.is_hard else self.policy.weight * self.get_shortfall()

    # Bounds. An override that excludes a valid plan causes false rejections.

    def get_allowed_hosts(self) -> Mask | None:
        """Return the hosts that ``members`` may use, or None for all."""
        return None

    def iter_host_restrictions(self) -> Iterator[tuple[Sequence[int], Mask]]:
        """Yield (members, the hosts that they may use).

        Override it instead of ``get_allowed_hosts`` if the members differ.
        """
        if (hosts := self.get_allowed_hosts()) is not None:
            yield self.members, hosts

    def get_lower_bound(self, state: SearchView) -> int:
        """Return a lower bound on the shortfall that considers capacity."""
        return self.get_shortfall()

    def lacks_capacity(self, state: SearchView) -> bool:
        """Return True if a fast test shows that the members cannot fit.

        Only ``probe`` calls it, on a hard constraint and before any search.
        """
        return False

    def get_min_domains(self, members: Set[int]) -> int:
        """Return a lower bound on the domains that ``members`` must use."""
        return 1

    def get_max_per_host(self, member: int) -> int | None:
        """Return how many members equivalent to this one a host may have."""
        return None

    def find_member_deficit(self) -> tuple[int, int] | None:
        """Return (required, actual) if the group has too few members."""
        required = self.get_min_domains(set(self.members))
        if len(self.members) < required > 1 and self.get_shortfall():
            return required, len(self.members)
        return None

    # Heuristics

    @property
    def work_per_assignment(self) -> float:
        """The relative CPU cost of assigning one member."""
        return 1

    def estimate_penalty(self, member: int, hosts: IntArray) -> Vector | None:
        """Estimate what an unassigned member adds to the shortfall, by host.

        None means 0 on all ``hosts``.
        """
        return None

    def get_excluded_domains(self, member: int) -> Container[int] | None:
        """Return the domains in which an unassigned member has a penalty.

        It is a faster ``estimate_penalty`` for a hard constraint, and may omit
        what an ``AffinityComponent`` excludes. None means unknown.
        """
        return None

    def score_lookahead(
        self, member: int, hosts: IntArray, state: SearchView
    ) -> Vector | None:
        """Score how much each host restricts later members. 0 is best."""
        return None

    def list_blocking_members(
        self, member: int, host: int, rng: random.Random
    ) -> Sequence[int]:
        """Return members to unassign so that ``member`` can use ``host``."""
        return ()

    # Symmetry. By default no two members or hosts are interchangeable.

    def get_symmetry_key(self, member: int) -> Hashable:
        """Return a value that is equal only for interchangeable members."""
        return member

    def get_unit_key(self, member: int) -> Hashable:
        """Return the symmetry key for a policy that reads only the units."""
        return tuple(
            unit if len(self.units[unit]) > 1 else None
            for unit in self.units_by_member.get(member, ())
        )

    def iter_host_features(self) -> Iterator[Vector]:
        """Yield arrays by host, all equal only for interchangeable hosts."""
        yield np.arange(len(self.indexed.hosts))

    # Traffic cost. Override these if ``has_traffic_cost`` is set.

    @property
    def pair_count(self) -> int:
        """The number of pairs of members that have a traffic cost."""
        return 0

    def list_peers(self, member: int) -> list[int]:
        """Return the members with which ``member`` has a traffic cost."""
        return []

    def iter_attracting_hosts(self, member: int) -> Iterator[tuple[int, int]]:
        """Yield (host, the member's cost per unit of distance from it)."""
        yield from ()

    def encode_traffic_cost(self, model: ModelBuilder) -> LinearExpression:
        """Return the traffic cost as an expression of the integer program."""
        return 0
