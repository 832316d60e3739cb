"""Estimate how many servers must leave each host for a new stack."""

import collections
import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from heat_sched_plugins.model.cloud import Cloud, Host
from heat_sched_plugins.model.numa_guest import needs_hardware
from heat_sched_plugins.model.problem import Problem, Shape
from heat_sched_plugins.operations.migration.problem import (
    Method,
    MigrationProblem,
)
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.solver.exact.fewest_moves import (
    count_evictions,
)

Demand = Mapping[str, int]


class EvictionIndex:
    """The servers that may move, by host.

    :param new_problem: the new stack, on the cloud as it is.
    """

    def __init__(
        self, problem: MigrationProblem, new_problem: Problem
    ) -> None:
        self._new_problem = new_problem
        #: By host, the demand of each server that may move, by path.
        self.demands: dict[str, dict[str, Demand]] = {}
        #: Whether they include all servers that Nova can migrate.
        self.is_complete = True
        cache: dict[object, Demand | None] = {}
        for path in sorted(problem.movable):
            if problem.get_method(path) is Method.EVACUATE:
                continue
            member = problem.request.members[path]
            host = problem.cloud.get_host(str(member.host))
            key = (
                repr(member.flavor),
                repr(member.image_properties),
                member.boots_from_volume,
            )
            if key not in cache:
                is_plain = not needs_hardware(member)
                cache[key] = matching.get_demand(member) if is_plain else None
            if (demand := cache[key]) and _is_releasable(host, demand):
                self.demands.setdefault(host.name, {})[path] = demand
            else:
                self.is_complete = False
        self._paths_by_shape: dict[Shape, list[str]] = {}
        for path, shape in new_problem.shapes.items():
            self._paths_by_shape.setdefault(shape, []).append(path)
        #: By shape and eligible host, the evictions for 1, 2... members.
        self._costs = {
            shape: self._compute_costs(shape, paths)
            for shape, paths in self._paths_by_shape.items()
        }

    def compute_lower_bound(self) -> int:
        """Return a number of moves below which some shape does not fit."""
        bounds = [0]
        for shape, costs_by_host in self._costs.items():
            count = len(self._paths_by_shape[shape])
            # By number of members, the fewest evictions on the hosts so far.
            totals = np.array([0, *[np.inf] * count])
            host_counts = collections.Counter(costs_by_host.values())
            for costs, host_count in host_counts.items():
                for _ in range(min(host_count, count)):
                    previous = totals.copy()
                    for added, cost in enumerate(costs, 1):
                        totals[added:] = np.minimum(
                            totals[added:], previous[:-added] + cost
                        )
            if np.isfinite(totals[-1]):
                bounds.append(int(totals[-1]))
        return max(bounds)

    def select_hosts(self, extra_count: int) -> tuple[set[str], set[str]]:
        """Return hosts that fit a new member, and the cheapest to clear.

        Each set has at most ``extra_count`` more hosts than members per shape.
        """
        free_hosts, source_hosts = set[str](), set[str]()
        for shape, costs in self._costs.items():
            count = len(self._paths_by_shape[shape])
            fit_counts = {host: costs[host].count(0) for host in costs}
            ranked = sorted(
                filter(fit_counts.get, fit_counts),
                key=lambda h: -fit_counts[h],
            )
            free_hosts.update(ranked[: count + extra_count])
            missing_count = max(count - sum(fit_counts.values()), 0)
            ranked = sorted(
                (host for host in costs if any(costs[host])),
                key=lambda host: costs[host][fit_counts[host] :],
            )
            source_hosts.update(ranked[: missing_count + extra_count])
        return free_hosts, source_hosts

    def release_largest(self, cloud: Cloud, count: int) -> Cloud:
        """Free on each host the most that ``count`` of its servers use."""
        hosts = (
            _release_usage(h, self.demands.get(h.name, {}).values(), count)
            for h in cloud.hosts
        )
        return dataclasses.replace(cloud, hosts=tuple(hosts))

    def release_hosts(self, cloud: Cloud, names: Collection[str]) -> Cloud:
        """Remove the servers of the named hosts, and list those first."""
        hosts = [
            _release_usage(h, self.demands[h.name].values())
            for h in cloud.hosts
            if h.name in names
        ]
        hosts += [host for host in cloud.hosts if host.name not in names]
        return dataclasses.replace(cloud, hosts=tuple(hosts))

    def _compute_costs(
        self, shape: Shape, paths: list[str]
    ) -> dict[str, tuple[int, ...]]:
        request = self._new_problem.request
        max_count = min(
            [len(paths)]
            + [
                limit
                for policy in request.policies
                if (limit := policy.members_per_domain_limit)
                and set(paths) <= set(request.groups[policy.group].members)
            ]
        )
        # The release of a synthetic class is not known, so it is omitted.
        demand = matching.get_demand(request.members[paths[0]])
        names = [name for name in demand if name in shape.demand]
        amounts = np.outer([demand[n] for n in names], range(1, max_count + 1))
        costs_by_host = {}
        for name in sorted(shape.hosts):
            host = self._new_problem.cloud.by_name[name]
            servers = self.demands.get(name, {}).values()
            sizes = np.array(
                [[server.get(n, 0) for server in servers] for n in names], int
            ).reshape(len(names), len(servers))
            free = np.array([[host.inventory[n].free] for n in names])
            costs = count_evictions(sizes, amounts - free.reshape(-1, 1))
            costs_by_host[name] = tuple(costs[costs <= len(servers)].tolist())
        return costs_by_host


def _is_releasable(host: Host, demand: Demand) -> bool:
    """Return whether the root provider has the demand, and is not overfull."""
    inventories = [host.inventory.get(n) for n in demand if demand[n]]
    return all(i and i.used <= i.capacity for i in inventories)


def _release_usage(
    host: Host, demands: Collection[Demand], count: int | None = None
) -> Host:
    """Subtract in each resource class the ``count`` largest demands."""
    if not demands:
        return host
    inventories = {}
    for name, inventory in host.inventory.items():
        amounts = sorted((d.get(name, 0) for d in demands), reverse=True)
        used = max(inventory.used - sum(amounts[:count]), 0)
        inventories[name] = dataclasses.replace(inventory, used=used)
    server_count = max(host.server_count - len([*demands][:count]), 0)
    return dataclasses.replace(
        host, inventory=inventories, server_count=server_count
    )
