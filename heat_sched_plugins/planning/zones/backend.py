"""The entry point of the ``zones`` backend."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping

from heat_sched_plugins import checker
from heat_sched_plugins.model.cloud import ZONE
from heat_sched_plugins.model.problem import Problem, Result, Shape, Status
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.solver.joint import JointSolver
from heat_sched_plugins.planning.zones import policy_delegation, virtual_hosts
from heat_sched_plugins.planning.zones.nova_simulator import (
    NovaSchedulerSimulator,
)


class ZonesBackend:
    """Selects zones without reading their hosts, then simulates Nova.

    In Heat, the problem's hosts are already virtual, so the selection of zones
    determines the result.
    """

    def solve(self, problem: Problem) -> Result:
        """Return a plan, or UNKNOWN if the simulation predicts a failure."""
        try:
            request = policy_delegation.build_zone_request(
                problem.request, problem.cloud
            )
        except policy_delegation.UnenforceablePolicy as error:
            return Result(Status.INFEASIBLE, {}, (error.path,), str(error))
        return _ZonePlanner(problem, request).build_result()


class _ZonePlanner:
    def __init__(self, problem: Problem, zone_request: Request) -> None:
        self._problem = problem
        self._zone_request = zone_request
        self._deadline = time.monotonic() + problem.time_limit
        self._simulator = NovaSchedulerSimulator(problem)
        #: The virtual hosts in whose zones the simulator found no valid host.
        self._exhausted_hosts: dict[Shape, set[str]] = defaultdict(set)
        zones = {
            host.name: (host.kind, zone, not host.unavailable_reason)
            for host in problem.cloud.hosts
            if (zone := host.get_domain(ZONE))
        }
        self._virtual_cloud = virtual_hosts.build_cloud(
            zones.values(), problem.cloud.links
        )
        #: By real host name.
        self._virtual_names = {
            host_name: virtual_hosts.get_host_name(kind, zone)
            for host_name, (kind, zone, _) in zones.items()
        }

    def build_result(self) -> Result:
        result = self._select_zones()
        if result.status is not Status.PLACED:
            reason = (
                f'{result.reason} The zones backend counts each zone as one '
                f'host.'
            )
            return dataclasses.replace(result, reason=reason)
        while failed_path := self._simulate_boots(result.placements):
            # As in Heat, plan the remaining members again without that zone.
            shape = self._problem.shapes[failed_path]
            self._exhausted_hosts[shape].add(result.placements[failed_path])
            result = self._select_zones()
            if result.status is not Status.PLACED:
                return _predict_failure(
                    f'Nova finds no host for {failed_path}.'
                )
        placements = self._simulator.placements
        details = checker.assess(self._problem, placements).details
        for policy in self._problem.request.policies:
            if not policy.soft and policy.path in details:
                return _predict_failure(details[policy.path])
        return Result(Status.PLACED, placements)

    def _select_zones(self) -> Result:
        placements = self._simulator.placements
        members = {
            path: dataclasses.replace(
                member,
                host=self._virtual_names.get(placements.get(path, '')),
                only_hosts=member.only_hosts
                and self._get_virtual_names(member.only_hosts),
                avoid_hosts=self._get_virtual_names(member.avoid_hosts)
                | self._exhausted_hosts[self._problem.shapes[path]],
            )
            for path, member in self._zone_request.members.items()
        }
        problem = matching.build_problem(
            dataclasses.replace(self._zone_request, members=members),
            self._virtual_cloud,
            self._problem.prefer,
            round(max(self._deadline - time.monotonic(), 0.1), 1),
        )
        return JointSolver().solve(problem)

    def _get_virtual_names(self, hosts: Iterable[str]) -> frozenset[str]:
        return frozenset(filter(None, map(self._virtual_names.get, hosts)))

    def _simulate_boots(self, zone_plan: Mapping[str, str]) -> str | None:
        """Return the path of the first member with no valid host, if any."""
        for path in self._zone_request.members:
            virtual_host = self._virtual_cloud.get_host(zone_plan[path])
            zone = virtual_host.get_domain(ZONE)
            if not (
                path in self._simulator.placements
                or self._simulator.schedule_member(path, zone)
            ):
                return path
        return None


def _predict_failure(reason: str) -> Result:
    return Result(
        Status.UNKNOWN,
        reason=f'The zones backend would accept this stack, which would '
        f'probably fail as it boots. {reason}',
    )
