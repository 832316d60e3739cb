"""A subproblem as an integer program."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence

from heat_sched_plugins.planning.solver.constraints.base import (
    Constraint,
    LinearExpression,
    ModelBuilder,
    Term,
    triangular_penalty,
)
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.exact.highs import IntegerProgram
from heat_sched_plugins.planning.solver.exact.packing import encode_capacity
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    Level,
)

_ONE = Term(1, 1)
_ZERO = Term(0, 0)


class PlacementModel(ModelBuilder):
    """One count for each equivalence class and host, and their constraints.

    The constructor encodes capacity and the hard policies. ``ModelBuilder``
    documents the methods that the constraints call.
    """

    def __init__(
        self,
        presolved: PresolvedProblem,
        program: IntegerProgram,
        deadline: Deadline,
    ) -> None:
        self.is_overconstrained = False
        self._deadline = deadline
        self._program = program
        self._indexed = presolved.subproblem.indexed
        self._constraints = presolved.subproblem.constraints
        self._classes = presolved.equivalence_classes
        self._domain_flags: dict[tuple[object, ...], dict[int, Term]] = {}
        #: By the first member of each class, its count on each host.
        self._host_counts: dict[int, dict[int, Term]] = {}
        for members, max_counts in self._classes:
            counts = {h: self.add_variable(n) for h, n in max_counts.items()}
            self._host_counts[members[0]] = counts
            total = self.sum_terms(counts.values())
            self.add_equality(total.expression, len(members))
        encode_capacity(self, presolved)
        for constraint in self._constraints:
            if constraint.is_hard:
                for excess in constraint.encode_excesses(self):
                    if excess.upper_bound > 0:
                        self.add_inequality(excess.expression, 0)

    def encode_soft_shortfall(self) -> LinearExpression:
        """Return the weighted shortfall of the soft policies."""
        return self._program.build_sum(
            [
                constraint.policy.weight * self._encode_penalty(excess)
                for constraint in self._constraints
                if not constraint.is_hard
                for excess in constraint.encode_excesses(self)
            ]
        )

    def limit_shortfall(self, constraint: Constraint, limit: int) -> None:
        """Require that a soft policy's shortfall is at most ``limit``."""
        excesses = constraint.encode_excesses(self)
        penalties = list(map(self._encode_penalty, excesses))
        self.add_inequality(self._program.build_sum(penalties), limit)

    def encode_traffic_cost(self) -> LinearExpression:
        """Return the traffic cost of all policies."""
        return self._program.build_sum(
            [
                constraint.encode_traffic_cost(self)
                for constraint in self._constraints
                if constraint.has_traffic_cost
            ]
        )

    def extract_hosts(self) -> list[int]:
        """Return each member's host in the program's last solution."""
        hosts = list(self._indexed.initial_hosts)
        for members, _ in self._classes:
            remaining = iter(members)
            for host, term in self._host_counts[members[0]].items():
                count = self._program.get_value(term.expression)
                for member in itertools.islice(remaining, count):
                    hosts[member] = host
        return hosts

    def _encode_penalty(self, excess: Term) -> LinearExpression:
        """Bound the convex triangular penalty from below by its chords."""
        if excess.upper_bound < 1:
            return 0
        penalty = self.add_variable(triangular_penalty(excess.upper_bound))
        for slope in range(1, excess.upper_bound + 1):
            chord = slope * excess.expression - slope * (slope - 1) // 2
            self.add_inequality(chord, penalty.expression)
        return penalty.expression

    def add_variable(self, upper_bound: int) -> Term:
        self._deadline.raise_if_expired()
        return Term(self._program.add_variable(upper_bound), upper_bound)

    def add_inequality(
        self, smaller: LinearExpression, larger: LinearExpression
    ) -> None:
        self._program.add_constraint(smaller <= larger)

    def add_equality(
        self, first: LinearExpression, second: LinearExpression
    ) -> None:
        self._program.add_constraint(first == second)

    def sum_terms(self, terms: Iterable[Term], constant: int = 0) -> Term:
        terms = list(terms)
        if len(terms) == 1 and not constant:
            return terms[0]
        return Term(
            self._program.build_sum(
                [*(t.expression for t in terms), constant]
            ),
            sum(term.upper_bound for term in terms) + constant,
        )

    def subtract_terms(self, constant: int, terms: Iterable[Term]) -> Term:
        return Term(constant - self.sum_terms(terms).expression, constant)

    def add_nonzero_flag(self, count: Term) -> Term:
        if count.upper_bound <= 1:
            return count
        flag = self.add_variable(1)
        self.add_inequality(flag.expression, count.expression)
        self.add_inequality(
            count.expression, count.upper_bound * flag.expression
        )
        return flag

    def add_conjunction_flag(self, first: Term, second: Term) -> Term:
        flag = self.add_variable(1)
        self.add_inequality(
            first.expression + second.expression - 1, flag.expression
        )
        return flag

    def bound_largest_sum(
        self, terms: Iterable[Term], term_count: int
    ) -> LinearExpression:
        terms = list(terms)
        max_value = max((term.upper_bound for term in terms), default=0)
        threshold = self.add_variable(max_value).expression
        surpluses = [self.add_variable(term.upper_bound) for term in terms]
        for term, surplus in zip(terms, surpluses, strict=True):
            self.add_inequality(
                term.expression - threshold, surplus.expression
            )
        return term_count * threshold + self.sum_terms(surpluses).expression

    def iter_host_counts(
        self, members: Iterable[int]
    ) -> Iterator[tuple[int, Term]]:
        initial_hosts = self._indexed.initial_hosts
        for member in members:
            if initial_hosts[member] != UNASSIGNED:
                yield initial_hosts[member], _ONE
            elif member in self._host_counts:
                yield from self._host_counts[member].items()

    def _count_members_by_domain(
        self, members: Sequence[int], level: Level
    ) -> dict[int, Term]:
        terms_by_domain = collections.defaultdict(list)
        for host, term in self.iter_host_counts(members):
            terms_by_domain[level.domain_by_host[host]].append(term)
        totals = {d: self.sum_terms(t) for d, t in terms_by_domain.items()}
        return {
            domain: Term(
                total.expression, min(total.upper_bound, len(members))
            )
            for domain, total in totals.items()
            if domain != level.no_domain
        }

    def count_without_domain(
        self, members: Sequence[int], level: Level
    ) -> Term:
        total = self.sum_terms(
            term
            for host, term in self.iter_host_counts(members)
            if level.domain_by_host[host] == level.no_domain
        )
        return Term(total.expression, min(total.upper_bound, len(members)))

    def get_domain_flags(
        self, members: Sequence[int], level: Level
    ) -> dict[int, Term]:
        key = (level.name, *members)
        if key not in self._domain_flags:
            counts = self._count_members_by_domain(members, level)
            self._domain_flags[key] = {
                domain: self.add_nonzero_flag(count)
                for domain, count in counts.items()
            }
        return self._domain_flags[key]

    def count_units_by_domain(
        self, units: Sequence[Sequence[int]], level: Level
    ) -> dict[int, Term]:
        nested_flags = [
            self.get_domain_flags(unit, level)
            for unit in units
            if len(unit) > 1
        ]
        single_counts = self._count_members_by_domain(
            [unit[0] for unit in units if len(unit) == 1], level
        )
        terms_by_domain = collections.defaultdict(list)
        for counts in (single_counts, *nested_flags):
            for domain, term in counts.items():
                terms_by_domain[domain].append(term)
        return {d: self.sum_terms(t) for d, t in terms_by_domain.items()}

    def add_crossing_flag(
        self, pair: tuple[int, int], level: Level, domain: int
    ) -> Term:
        first, second = (
            self.get_domain_flags([member], level).get(domain, _ZERO)
            for member in pair
        )
        if not first.upper_bound or not second.upper_bound:
            return self.sum_terms([first, second])
        flag = self.add_variable(1)
        self.add_inequality(
            first.expression - second.expression, flag.expression
        )
        self.add_inequality(
            second.expression - first.expression, flag.expression
        )
        return flag

    def bound_distance(self, pair: tuple[int, int]) -> LinearExpression:
        # A level adds 1 unless the pair shares a domain at or below it.
        shared_flags, separated_flags = [], []
        for level in self._indexed.distance_levels:
            first, second = (self.get_domain_flags([m], level) for m in pair)
            for domain in first.keys() & second.keys():
                is_shared = self.add_variable(1)
                shared_flags.append(is_shared)
                self.add_inequality(
                    is_shared.expression, first[domain].expression
                )
                self.add_inequality(
                    is_shared.expression, second[domain].expression
                )
            is_separated = self.add_variable(1)
            separated_flags.append(is_separated)
            shared_count = self.sum_terms(shared_flags).expression
            self.add_inequality(1 - shared_count, is_separated.expression)
        return self.sum_terms(separated_flags).expression
