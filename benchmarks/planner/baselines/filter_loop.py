"""Filter and weigh in plain Python, one server at a time, at every level."""

import itertools
from collections import defaultdict
from collections.abc import Callable

from benchmarks.planner.stack import Case
from heat_sched_plugins.model.cloud import HOST, Flavor
from heat_sched_plugins.model.problem import Preference, Result, Status
from heat_sched_plugins.planning import matching


def solve_case(
    case: Case, try_claim: Callable[[str, Flavor], bool] | None = None
) -> Result:
    """Give each server the best host that passes the filters.

    :param try_claim: a last filter, which claims the host if it passes.
    """
    request, cloud = case.request, case.cloud
    levels = [HOST, *reversed(cloud.levels)]
    hosts = {
        host.name: (
            {
                name: inventory_item.free
                for name, inventory_item in host.inventory.items()
            },
            {level: host.get_domain(level) for level in levels},
        )
        for host in cloud.hosts
    }
    #: By server, its policies, each with the group's other direct members.
    policies_by_path = defaultdict(list)
    for policy in request.policies:
        direct_members = request.get_direct_members(policy.group)
        for direct_member in direct_members:
            others = [
                other for other in direct_members if other is not direct_member
            ]
            for path in direct_member:
                policies_by_path[path].append((policy, others))
    placed = {p: m.host for p, m in request.members.items() if m.host}
    sign = 1 if case.prefer is Preference.PACK else -1

    def list_locations(paths):
        return [hosts[placed[path]][1] for path in paths if path in placed]

    for path, member in request.members.items():
        if path in placed:
            continue
        # Each filter is a level, some domains, and whether to be in them.
        filters, partners = [], []
        for policy, others in policies_by_path[path]:
            near = list_locations(
                leaf for direct_member in others for leaf in direct_member
            )
            if policy.type == 'traffic':
                partners += [(location, policy.bandwidth) for location in near]
            elif near:
                used = {location[policy.level] for location in near}
                filters.append((policy.level, used, policy.type == 'affinity'))
        demand = matching.get_demand(member).items()
        scored = []
        for name, (free, location) in hosts.items():
            if all(free[r] >= amount for r, amount in demand) and all(
                (location[level] in used) == inside
                for level, used, inside in filters
            ):
                traffic = 0
                for other, bandwidth in partners:
                    traffic += bandwidth * sum(
                        location[n] != other[n] for n in location
                    )
                scored.append((traffic, sign * free['MEMORY_MB'], name))
        if try_claim:
            ranked = sorted(scored)
            claimed = (s for s in ranked if try_claim(s[-1], member.flavor))
            scored = list(itertools.islice(claimed, 1))
        if not scored:
            return Result(Status.UNKNOWN)
        placed[path] = min(scored)[-1]
        for resource, amount in demand:
            hosts[placed[path]][0][resource] -= amount
    return Result(Status.PLACED, placed)
