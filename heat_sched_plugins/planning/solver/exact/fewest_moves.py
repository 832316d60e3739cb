"""The exact model, with the number of moved members as its objective."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from heat_sched_plugins.model.cloud import ZONE
from heat_sched_plugins.planning.solver.constraints.base import Term
from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.exact.highs import (
    IntegerProgram,
    SolverStatus,
)
from heat_sched_plugins.planning.solver.exact.model import PlacementModel
from heat_sched_plugins.planning.solver.exact.presolve import PresolvedProblem
from heat_sched_plugins.planning.solver.indexed_problem import Vector


def count_evictions(sizes: Vector, deficits: Vector) -> Vector:
    """Return how many servers must leave a host, at least, for each deficit.

    :param sizes: the demands of its servers, indexed by resource and server.
    :param deficits: indexed by resource and case.
    :returns: by case; one more than the number of servers if none suffice.
    """
    freed = -sizes
    freed.sort(axis=1)
    is_short = -freed.cumsum(axis=1)[:, :, None] < deficits[:, None, :]
    counts: Vector = is_short.sum(axis=1) + (deficits > 0)
    return counts.max(axis=0, initial=0)


class FewestMovesSearch:
    """Minimizes the members that leave their hosts, then their zones.

    Equivalent members are merged whatever their hosts, which a soft policy for
    each would prevent.

    :param presolved: the source hosts must precede all others in its cloud,
        so that none is removed as a spare one.
    :param sources: the current host of each new member that exists already.
    :param tolerances: the largest shortfall of each soft policy, by path.
    """

    def __init__(
        self,
        presolved: PresolvedProblem,
        sources: Mapping[int, int],
        tolerances: Mapping[str, int],
        deadline: Deadline,
    ) -> None:
        self._deadline = deadline
        self._sources = sources
        self._classes = [c.members for c in presolved.equivalence_classes]
        self.indexed = presolved.subproblem.indexed
        self._program = IntegerProgram()
        self._model = model = PlacementModel(
            presolved, self._program, deadline
        )
        for constraint in presolved.subproblem.constraints:
            if not constraint.is_hard:
                tolerance = tolerances[constraint.policy.path]
                model.limit_shortfall(constraint, tolerance)
        self._zones = self.indexed.get_level(ZONE).domain_by_host
        departures = self._encode_departures(range(len(self._zones)))
        for host, host_departures in departures.items():
            self._add_eviction_cuts(host, host_departures)
        self._move_count = model.sum_terms(departures.values()).expression
        zone_changes = self._encode_departures(self._zones).values()
        self._program.set_objective(
            (len(sources) + 1) * self._move_count
            + model.sum_terms(zone_changes).expression
        )
        #: Each member's host in the last solution.
        self.hosts: list[int] = []

    def find_solution(self, max_moves: int, work_limit: float) -> SolverStatus:
        """Search for the best plan that has not been excluded.

        :param max_moves: it also applies to later calls.
        """
        self._model.add_inequality(self._move_count, max_moves)
        status = self._program.solve(
            work_limit, self._deadline.remaining_seconds
        )
        if status in (SolverStatus.OPTIMAL, SolverStatus.FEASIBLE):
            self.hosts = self._model.extract_hosts()
            for members in self._classes:
                self._match_sources(members)
        if not self._model.is_overconstrained:
            return status
        return {
            SolverStatus.INFEASIBLE: SolverStatus.UNKNOWN,
            SolverStatus.OPTIMAL: SolverStatus.FEASIBLE,
        }.get(status, status)

    def exclude_solution(self, members: Sequence[int]) -> None:
        """Require other hosts for ``members``, or for equivalent ones."""
        model, flags = self._model, []
        for equivalent in self._classes:
            if not set(members).isdisjoint(equivalent):
                counts = collections.Counter(self.hosts[m] for m in equivalent)
                for host, term in model.iter_host_counts(equivalent[:1]):
                    if counts[host]:
                        flags.append(flag := model.add_variable(1))
                        margin = term.upper_bound - counts[host] + 1
                        model.add_inequality(
                            term.expression + margin * flag.expression,
                            term.upper_bound,
                        )
        model.add_inequality(1, model.sum_terms(flags).expression)

    def _encode_departures(self, domains: Sequence[int]) -> dict[int, Term]:
        """Return how many members leave each domain.

        :param domains: the domain of each host.
        """
        model = self._model
        departures = collections.defaultdict(list)
        for members in self._classes:
            terms = collections.defaultdict(list)
            for host, term in model.iter_host_counts(members[:1]):
                terms[domains[host]].append(term)
            counts = collections.Counter(
                domains[self._sources[m]]
                for m in members
                if m in self._sources
            )
            for domain, count in counts.items():
                departures[domain].append(leaving := model.add_variable(count))
                total = model.sum_terms([leaving, *terms[domain]])
                model.add_inequality(count, total.expression)
        return {d: model.sum_terms(terms) for d, terms in departures.items()}

    def _add_eviction_cuts(self, host: int, departures: Term) -> None:
        """Tighten the relaxation, in which a fraction of a member fits."""
        demand = self.indexed.demand
        sizes = demand[:, [m for m, h in self._sources.items() if h == host]]
        free = self.indexed.free[:, host] - sizes.sum(axis=1)
        for member, term in self._iter_new_counts(host):
            counts = range(1, term.upper_bound + 1)
            deficits = demand[:, member, None] * counts - free[:, None]
            costs = count_evictions(sizes, deficits).tolist()
            cost, count = min(
                zip(costs, counts, strict=True), key=lambda c: c[0] / c[1]
            )
            if cost:
                self._model.add_inequality(
                    cost * term.expression, count * departures.expression
                )

    def _iter_new_counts(self, host: int) -> Iterator[tuple[int, Term]]:
        """Yield a member and the count of each class that has no source."""
        for members in self._classes:
            if self._sources.keys().isdisjoint(members):
                counts = dict(self._model.iter_host_counts(members[:1]))
                if host in counts and counts[host].upper_bound:
                    yield members[0], counts[host]

    def _match_sources(self, members: Sequence[int]) -> None:
        """Permute equivalent members, to keep each in its host or zone."""
        hosts = [self.hosts[member] for member in members]
        unmatched = dict.fromkeys(members)
        for domains in (range(len(self._zones)), self._zones):
            for member in [m for m in unmatched if m in self._sources]:
                domain = domains[self._sources[member]]
                for index, host in enumerate(hosts):
                    if domains[host] == domain:
                        self.hosts[member] = hosts.pop(index)
                        del unmatched[member]
                        break
        for member, host in zip(unmatched, hosts, strict=True):
            self.hosts[member] = host
