"""Simulate Nova's default scheduler, for plans that are made offline."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from heat_sched_plugins.model.cloud import ZONE, Host
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Policy
from heat_sched_plugins.planning.zones.policy_delegation import is_host_level

_WEIGHED_CLASSES = ('VCPU', 'MEMORY_MB', 'DISK_GB', 'VOLUME_GB')


class NovaSchedulerSimulator:
    """Filters and weighs hosts for one member at a time."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        request = problem.request
        #: The hosts of the existing members, and of those scheduled so far.
        self.placements = {
            path: member.host
            for path, member in request.members.items()
            if member.host
        }
        #: By host name and resource class.
        self._allocated: Counter[tuple[str, str]] = Counter()
        self._policies_by_member = defaultdict(list)
        for policy in filter(is_host_level, request.policies):
            for path in request.get_leaves(policy.group):
                self._policies_by_member[path].append(policy)

    def schedule_member(self, path: str, zone: str | None) -> bool:
        """Place the member in ``zone``. Return False if no host is valid."""
        shape = self._problem.shapes[path]
        policies = self._policies_by_member[path]
        hosts = [
            host
            for host in self._problem.cloud.hosts
            if host.name in shape.hosts
            and host.get_domain(ZONE) == zone
            and all(
                self._get_free_amount(host, resource_class) >= amount
                for resource_class, amount in shape.demand.items()
            )
        ]
        for policy in policies:
            if not policy.soft:
                hosts = self._filter_by_policy(hosts, policy)
        if not hosts:
            return False
        scores = [
            [self._get_free_amount(host, resource_class) for host in hosts]
            for resource_class in _WEIGHED_CLASSES
        ]
        scores += [self._score_by_policy(hosts, p) for p in policies if p.soft]
        weights = map(sum, zip(*map(_normalize_scores, scores), strict=True))
        _, best = max(zip(weights, hosts, strict=True), key=lambda w: w[0])
        self.placements[path] = best.name
        for resource_class, amount in shape.demand.items():
            self._allocated[best.name, resource_class] += amount
        return True

    def _get_free_amount(self, host: Host, resource_class: str) -> int:
        if not (inventory := host.inventory.get(resource_class)):
            return 0
        return inventory.free - self._allocated[host.name, resource_class]

    def _count_members_by_host(self, policy: Policy) -> Counter[str | None]:
        leaves = self._problem.request.get_leaves(policy.group)
        return Counter(filter(None, map(self.placements.get, leaves)))

    def _filter_by_policy(
        self, hosts: list[Host], policy: Policy
    ) -> list[Host]:
        counts = self._count_members_by_host(policy)
        if (limit := policy.members_per_domain_limit) is not None:
            return [host for host in hosts if counts[host.name] < limit]
        return [host for host in hosts if host.name in counts or not counts]

    def _score_by_policy(self, hosts: list[Host], policy: Policy) -> list[int]:
        counts = self._count_members_by_host(policy)
        sign = 1 if policy.members_per_domain_limit is None else -1
        scores = [sign * counts[host.name] for host in hosts]
        min_score = min(scores)
        return [score - min_score for score in scores]


def _normalize_scores(scores: Sequence[int]) -> list[float]:
    max_score = max(scores) or 1
    return [score / max_score for score in scores]
