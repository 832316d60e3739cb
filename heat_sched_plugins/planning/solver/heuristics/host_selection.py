"""Select the best host for one member, vectorized over the hosts."""

import math
import random
from collections.abc import Callable, Iterator

import numpy as np

from heat_sched_plugins.model.problem import Preference, Shape
from heat_sched_plugins.planning.solver.components import (
    find_connected_components,
)
from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    IntArray,
    Mask,
    Vector,
)
from heat_sched_plugins.planning.solver.search_state import SearchState

#: Yields scores for a member's hosts. The lowest sum is best, and 0 is ideal.
Scorer = Callable[[int, IntArray], Iterator[Vector | None]]

#: On a large cloud, about this many hosts are evaluated before the others.
_SHORTLIST_SIZE = 192
#: A shortlist is rebuilt after this number of selections.
_MAX_SHORTLIST_USES = 96
#: This many hosts are tested one at a time before all are scored in arrays.
_MAX_PREFERRED_HOSTS = 12


def filter_by_hard_constraints(
    state: SearchState, member: int, hosts: IntArray
) -> IntArray:
    """Return the hosts with no estimated hard penalty for a member.

    :param member: must be unassigned.
    """
    for constraint in state.constraints_by_member[member]:
        if constraint.is_hard:
            penalty = constraint.estimate_penalty(member, hosts)
            if penalty is not None:
                hosts = hosts[penalty == 0]
    return hosts


class HostSelector:
    """Filters hosts by capacity and hard constraints, then ranks them.

    The criteria are, in order: soft shortfall, traffic cost, the constraints'
    lookahead scores, and ``preference``.

    :param use_costs: whether to consider soft constraints and traffic.
    :param rng: if given, it breaks half of the ties instead of ``preference``.
    """

    allows_overload = False

    def __init__(
        self,
        state: SearchState,
        preference: Preference,
        *,
        use_costs: bool = True,
        rng: random.Random | None = None,
    ) -> None:
        self.state = state
        self._sign = 1 if preference is Preference.PACK else -1
        self._use_costs = use_costs
        self._rng = rng
        self._shortlists: dict[
            tuple[Shape | None, int], tuple[IntArray, int]
        ] = {}
        #: By member, its connected component in the traffic graph.
        self._traffic_components: dict[int, list[int]] = {}
        for constraints in find_connected_components(
            [c for c in state.subproblem.constraints if c.has_traffic_cost],
            lambda constraint: constraint.members,
        ):
            members = list(
                dict.fromkeys(m for c in constraints for m in c.members)
            )
            self._traffic_components.update(dict.fromkeys(members, members))

    def select_host(self, member: int, mask: Mask | None) -> int:
        """Return a host for an unassigned member, or ``UNASSIGNED``.

        :param mask: if given, the only hosts to consider.
        """
        hosts = self._get_component_hosts(member)
        host_count = len(self.state.free_sizes if hosts is None else hosts)
        if host_count > 4 * _SHORTLIST_SIZE:
            shortlist = self._get_component_hosts(
                member, self._get_shortlist(member)
            )
            host, is_ideal = self._select_among(member, shortlist, mask)
            if is_ideal:
                return host
        return self._select_among(member, hosts, mask)[0]

    def _select_among(
        self, member: int, hosts: IntArray | None, mask: Mask | None
    ) -> tuple[int, bool]:
        """Return the best host, and whether it is ideal. None means all."""
        if mask is None and not (self._rng or self.allows_overload):
            host = self._try_preferred_hosts(member, hosts)
            if host != UNASSIGNED:
                return host, True
        return self._select_best(
            member, self._filter_hosts(member, hosts, mask)
        )

    def _try_preferred_hosts(self, member: int, hosts: IntArray | None) -> int:
        """Test the few hosts that ``preference`` ranks first, one at a time.

        :returns: the result of ``_select_best`` if it is ideal and among them,
            or else ``UNASSIGNED``.
        """
        state = self.state
        constraints = state.constraints_by_member[member]
        exclusions = []
        for constraint in constraints:
            excluded = constraint.get_excluded_domains(member)
            if excluded is None or not constraint.is_hard:
                return UNASSIGNED
            if excluded:
                exclusions.append((constraint.level.domain_by_host, excluded))
        if hosts is None:
            hosts = self._filter_hosts(member, None, None)
        allowed = state.subproblem.allowed_hosts[member]
        ranks = state.free_sizes[hosts]
        find_best = ranks.argmin if self._sign > 0 else ranks.argmax
        for _ in range(min(len(hosts), _MAX_PREFERRED_HOSTS)):
            index = find_best()
            ranks[index] = self._sign * math.inf
            host = hosts.item(index)
            for domain_by_host, excluded in exclusions:
                if domain_by_host[host] in excluded:
                    break
            else:
                if allowed[host] and state.has_capacity(member, host):
                    break
        else:
            return UNASSIGNED
        selected = hosts[index : index + 1]
        for constraint in constraints:
            score = constraint.score_lookahead(member, selected, state)
            if score is not None and score[0]:
                return UNASSIGNED
        return int(host)

    def _get_component_hosts(
        self, member: int, hosts: IntArray | None = None
    ) -> IntArray | None:
        """Restrict ``hosts`` to the domains that its components already use.

        :param hosts: None means all hosts, as it does in the result.
        """
        for component in reversed(self.state.components_by_member[member]):
            if component.used_domains and component.max_domains == 1:
                domain = next(iter(component.used_domains))
                if hosts is None:
                    hosts = component.level.hosts_by_domain[domain]
                else:
                    hosts = hosts[component.level.domains[hosts] == domain]
        return hosts

    def _get_shortlist(self, member: int) -> IntArray:
        state = self.state
        allowed = state.subproblem.allowed_hosts[member]
        # The emptiest hosts suit every shape, unlike the fullest ones.
        shape = state.indexed.shapes[member] if self._sign > 0 else None
        key = shape, id(allowed)
        hosts, use_count = self._shortlists.get(key, (None, 0))
        if hosts is None or use_count == _MAX_SHORTLIST_USES:
            hosts, use_count = self._filter_hosts(member, None, None), 0
            if len(hosts) > _SHORTLIST_SIZE:
                ranks = self._sign * state.free_sizes[hosts]
                cutoff = np.partition(ranks, _SHORTLIST_SIZE)[_SHORTLIST_SIZE]
                tied = hosts[ranks == cutoff]
                better = hosts[ranks < cutoff]
                # Sample the tied hosts evenly, to cover many domains.
                stride = len(tied) // (_SHORTLIST_SIZE + 1 - len(better))
                hosts = np.concatenate([better, tied[::stride]])
        self._shortlists[key] = hosts, use_count + 1
        return hosts

    def _filter_hosts(
        self, member: int, hosts: IntArray | None, mask: Mask | None
    ) -> IntArray:
        """Return the allowed hosts with capacity. None means all hosts."""
        state = self.state
        allowed = state.subproblem.allowed_hosts[member]
        if mask is not None:
            allowed = allowed & mask
        if hosts is None:
            return self._mask_by_capacity(
                member, state.free, allowed
            ).nonzero()[0]
        free = state.free.take(hosts, axis=1)
        return hosts[self._mask_by_capacity(member, free, allowed[hosts])]

    def _mask_by_capacity(
        self, member: int, free: Vector, allowed: Mask
    ) -> Mask:
        demand = self.state.indexed.demand[:, member, None]
        fits: Mask = (free >= demand).all(axis=0) & allowed
        return fits

    def _select_best(self, member: int, hosts: IntArray) -> tuple[int, bool]:
        """Return the best of ``hosts``, and whether all its scores are 0."""
        hosts = filter_by_hard_constraints(self.state, member, hosts)
        if not len(hosts):
            return UNASSIGNED, False
        is_ideal = True
        for scorer in self._list_scorers():
            if not is_ideal and len(hosts) == 1:
                break
            scores = [s for s in scorer(member, hosts) if s is not None]
            if scores:
                total = sum(scores[1:], scores[0])
                min_score = total.min()
                is_ideal = is_ideal and not min_score
                hosts = hosts[total == min_score]
        if self._rng and self._rng.random() < 0.5:
            return int(hosts[self._rng.randrange(len(hosts))]), is_ideal
        ranks = self._sign * self.state.free_sizes[hosts]
        return int(hosts[ranks.argmin()]), is_ideal

    def _list_scorers(self) -> list[Scorer]:
        if self._use_costs:
            return [
                self._score_shortfall,
                self._score_traffic,
                self._score_lookahead,
            ]
        return [self._score_lookahead]

    def _score_shortfall(
        self, member: int, hosts: IntArray
    ) -> Iterator[Vector]:
        for constraint in self.state.constraints_by_member[member]:
            if not constraint.is_hard:
                penalty = constraint.estimate_penalty(member, hosts)
                if penalty is not None:
                    yield penalty * float(constraint.policy.weight)

    def _score_traffic(self, member: int, hosts: IntArray) -> Iterator[Vector]:
        get_distances = self.state.indexed.get_distances
        for constraint in self.state.constraints_by_member[member]:
            if constraint.has_traffic_cost:
                for host, cost in constraint.iter_attracting_hosts(member):
                    yield get_distances(host)[hosts] * float(cost)

    def _score_lookahead(
        self, member: int, hosts: IntArray
    ) -> Iterator[Vector | None]:
        state = self.state
        for constraint in state.constraints_by_member[member]:
            if constraint.is_hard or self._use_costs:
                score = constraint.score_lookahead(member, hosts, state)
                yield None if score is None else score.astype(float)
        if (
            self._use_costs
            and not self._rng
            and member in self._traffic_components
        ):
            members = self._traffic_components[member]
            for level in state.indexed.distance_levels:
                yield state.get_capacity_deficit(members, level, hosts)


class OverloadingHostSelector(HostSelector):
    """Satisfies the hard constraints, and minimizes the overload of hosts.

    :param weights: the cost of a unit of overload, by resource and host.
    """

    allows_overload = True

    def __init__(
        self, state: SearchState, weights: Vector | None = None
    ) -> None:
        super().__init__(state, Preference.PACK, use_costs=False)
        self._weights = weights

    def compute_overload_costs(self, member: int, hosts: IntArray) -> Vector:
        """Return the cost of the overload that a member adds to each host."""
        indexed = self.state.indexed
        free = np.maximum(self.state.free.take(hosts, axis=1), 0)
        overload = np.maximum(indexed.demand[:, member, None] - free, 0)
        if self._weights is None:
            return np.asarray(indexed.resource_scale @ overload)
        return np.asarray(
            (overload * self._weights.take(hosts, 1)).sum(axis=0)
        )

    def _mask_by_capacity(
        self, member: int, free: Vector, allowed: Mask
    ) -> Mask:
        return allowed

    def _list_scorers(self) -> list[Scorer]:
        # Lookahead predicts a lack of capacity, which weights already reflect.
        if self._weights is None:
            return [self._score_overload, self._score_lookahead]
        return [self._score_overload]

    def _score_overload(
        self, member: int, hosts: IntArray
    ) -> Iterator[Vector]:
        yield self.compute_overload_costs(member, hosts)
