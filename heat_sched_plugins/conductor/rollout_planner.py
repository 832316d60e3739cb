"""Plan the creates, replacements and resizes of one operation together.

A replaced or resized server keeps its old capacity until its replacement runs.
If the old and the new do not all fit at once, the plan follows the order in
which Heat frees capacity. Only the first batch is committed; the others are
planned again when Heat reaches them, and prefer the forecast hosts.
"""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, NoReturn

from heat_sched_plugins import exception, planning
from heat_sched_plugins.conductor import batch_order, boot_failures, solving
from heat_sched_plugins.conductor.drivers.base import Driver
from heat_sched_plugins.conductor.member_states import MemberStates
from heat_sched_plugins.conductor.rollout import Rollout
from heat_sched_plugins.conductor.stack_capacity import StackCapacity
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.formatting import format_count, format_names
from heat_sched_plugins.model.request import Member, Request
from heat_sched_plugins.planning.capacity_view import ResourceUsage
from heat_sched_plugins.stacks.request_builder import RequestBuilder

#: Later batches are planned only when Heat reaches them.
MAX_SIMULATED_BATCHES = 64


class _Strategy(NamedTuple):
    schedule: batch_order.Schedule
    #: Whether the first batch may use the capacity of removed servers.
    awaits_removals: bool = False


class RolloutPlanner:
    """Finds an order and hosts in which an operation fits on one snapshot.

    :param expected_hosts: the preferred host of a member, by path.
    :param triggering_path: the member that Heat is creating now, if any.
    """

    def __init__(
        self,
        request_builder: RequestBuilder,
        member_states: MemberStates,
        driver: Driver,
        capacity: StackCapacity,
        solver: solving.CachingSolver,
        project_id: str,
        expected_hosts: Mapping[str, str],
        triggering_path: str | None,
    ) -> None:
        self._request_builder = request_builder
        self._member_states = member_states
        self._driver = driver
        self.capacity = capacity
        self._solver = solver
        self._project_id = project_id
        self._expected_hosts = expected_hosts
        self._order = batch_order.DependencyOrder(request_builder.tree)
        self._members = member_states.build_members(capacity.cloud)
        self._observed_solver = boot_failures.create_solver(
            member_states.request_digests if driver.is_host_aware else {},
            capacity.cloud,
        )
        resized = member_states.to_resize if driver.is_host_aware else set()
        self._resized_hosts = {
            path: self._members[path].host
            for path in self._members
            if path in resized
        }
        self._changed_paths = [*member_states.to_create, *self._resized_hosts]
        self._rolling_schedule = batch_order.schedule_rolling_updates(
            request_builder.tree, self._changed_paths, triggering_path
        )

    def build_queue_request(self) -> Request:
        """Return the first batch's creates, for which a stack may wait."""
        batch = [
            p
            for p in self._rolling_schedule[0]
            if p not in self._resized_hosts
        ]
        return self._build_request(batch, {}, self.capacity.cloud)

    def build_current_request(self) -> Request:
        """Return the request of the members that exist now."""
        return self._build_request([], {}, self.capacity.cloud, is_final=True)

    def plan_rollout(self, grant: Mapping[str, str] | None = None) -> Rollout:
        """Return the first strategy's rollout that fits.

        :param grant: the queue's placements, which are used if still valid.
        :raises InsufficientCapacity: if the first batch's creates do not fit.
        :raises SchedulingFailed: if a resize or a later batch does not.
        """
        errors = []
        for strategy in self._iter_strategies():
            try:
                return self._simulate_strategy(strategy, grant)
            except exception.InsufficientCapacity as error:
                errors.append(error)
        return self._raise_rejection(errors[0])

    def solve_request(
        self, request: Request, cloud: Cloud, isolate: bool = True
    ) -> planning.Outcome:
        """Adapt a request to the driver, and solve it.

        :param isolate: if False, a built-in backend runs in this process.
        :raises InsufficientCapacity: if the request has no solution.
        """
        adapted = self._driver.adapt_request(request, cloud)
        solve = functools.partial(self._solver.solve, isolate=isolate)
        outcome = self._observed_solver.solve(adapted, cloud, solve)
        if not outcome.assessment:
            error_type = (
                exception.PolicyConflict
                if outcome.result.conflict
                else exception.InsufficientCapacity
            )
            raise error_type(outcome.result.reason + self._describe_causes())
        return outcome

    def _list_freed_assignments(
        self, unfinished: Collection[str]
    ) -> list[Assignment]:
        """Return the assignments that Heat deletes before ``unfinished``."""
        blocked = self._order.list_blocked_paths(unfinished)
        return [
            assignment
            for assignment in self._member_states.superseded
            if assignment.path not in blocked
        ]

    def _iter_strategies(self) -> Iterator[_Strategy]:
        yield _Strategy(self._rolling_schedule)
        if len(self._rolling_schedule) > 1:
            yield _Strategy([self._changed_paths])
        if not self._driver.is_host_aware:
            return
        changed = [p for p in self._changed_paths if self._get_old_host(p)]
        created = [p for p in self._changed_paths if not self._get_old_host(p)]
        if len(changed) > 1 or self._list_freed_assignments(
            self._changed_paths
        ):
            schedule = self._order.schedule_serially(created, changed)
            yield _Strategy(schedule, awaits_removals=True)

    def _simulate_strategy(
        self, strategy: _Strategy, grant: Mapping[str, str] | None
    ) -> Rollout:
        hosts: dict[str, str] = {}
        added: list[ResourceUsage] = []
        unfinished = set(self._changed_paths)
        solved: list[tuple[Request, planning.Outcome]] = []
        assignments = self._member_states.assignments_by_resource.values()
        for batch in strategy.schedule[:MAX_SIMULATED_BATCHES]:
            freed = []
            if solved or strategy.awaits_removals:
                freed = self._list_freed_assignments(unfinished) + [
                    assignment
                    for assignment in assignments
                    if assignment.path in self._resized_hosts
                    and assignment.path in hosts
                ]
            cloud = self.capacity.predict_cloud(added, freed)
            # The many small solves of a rolling update share this process.
            isolate = len(strategy.schedule) == 1
            request = self._build_request(batch, hosts, cloud)
            outcome = (
                grant and solving.validate_placements(request, cloud, grant)
            ) or self._solve_batch(request, cloud, isolate)
            solved.append((request, outcome))
            placements = outcome.result.placements
            hosts |= {p: placements[p] for p in batch if p in placements}
            unfinished.difference_update(batch)
            if unfinished:
                added.append(self.capacity.get_resource_usage(outcome))
        return self._build_rollout(strategy, *solved[0], hosts)

    def _solve_batch(
        self, request: Request, cloud: Cloud, isolate: bool
    ) -> planning.Outcome:
        # By default, Nova does not resize a server on its own host.
        moved = {
            path: dataclasses.replace(member, avoid_hosts=frozenset([host]))
            for path, host in self._resized_hosts.items()
            if host and not (member := request.members[path]).host
        }
        if moved:
            with contextlib.suppress(exception.InsufficientCapacity):
                members = {**request.members, **moved}
                moving_request = dataclasses.replace(request, members=members)
                return self.solve_request(moving_request, cloud, isolate)
        return self.solve_request(request, cloud, isolate)

    def _build_request(
        self,
        batch: Collection[str],
        hosts: Mapping[str, str],
        cloud: Cloud,
        is_final: bool = False,
    ) -> Request:
        """Return the request for ``batch``, with the other members fixed.

        :param hosts: the hosts of the members of earlier batches.
        :param is_final: apply policies as if no later batch added members.
        """
        members: dict[str, Member] = dict(self._members)
        batch = set(batch)
        for path in self._changed_paths:
            member = members[path]
            if path in batch:
                members[path] = dataclasses.replace(
                    member,
                    host=None,
                    previous_host=self._expected_hosts.get(path)
                    or member.previous_host
                    or member.host,
                )
            elif host := hosts.get(path) or self._get_old_host(path):
                members[path] = dataclasses.replace(member, host=host)
            else:
                del members[path]
        assignments = self._member_states.assignments_by_resource.values()
        unticketed_paths = [
            a.path for a in assignments if not a.requires_ticket
        ]
        is_partial = not is_final and len(members) < len(self._members)
        return self._request_builder.build_request(
            members, cloud, self._project_id, unticketed_paths, is_partial
        )

    def _build_rollout(
        self,
        strategy: _Strategy,
        request: Request,
        outcome: planning.Outcome,
        hosts: Mapping[str, str],
    ) -> Rollout:
        deferred = {
            path
            for schedule in (strategy.schedule, self._rolling_schedule)
            for batch in schedule[1:]
            for path in batch
        }
        if strategy.awaits_removals:
            deferred = set(self._changed_paths).difference(
                strategy.schedule[0]
            )
            deferred.update(self._iter_overcommitted(outcome))
        deferred.update(self._resized_hosts)
        return Rollout(
            request,
            outcome,
            frozenset(deferred.difference(self._resized_hosts)),
            {path: hosts[path] for path in hosts if path in deferred},
        )

    def _iter_overcommitted(self, outcome: planning.Outcome) -> Iterator[str]:
        """Yield the members whose hosts have no free capacity for them yet."""
        problem = outcome.problem
        paths_by_host = collections.defaultdict(list)
        for path, host in outcome.result.placements.items():
            if not problem.request.members[path].host:
                paths_by_host[host].append(path)
        for host, paths in paths_by_host.items():
            members = {path: problem.request.members[path] for path in paths}
            request = Request(members, project=self._project_id)
            placements = dict.fromkeys(paths, host)
            if not solving.validate_placements(
                request, self.capacity.cloud, placements
            ):
                yield from paths

    def _get_old_host(self, path: str) -> str | None:
        host = self._resized_hosts.get(
            path
        ) or self._member_states.replaced_hosts.get(path)
        return host if host in self.capacity.cloud.by_name else None

    def _raise_rejection(
        self, error: exception.InsufficientCapacity
    ) -> NoReturn:
        if self._resized_hosts or len(self._rolling_schedule) > 1:
            # The stack may be queued only if its first batch does not fit.
            try:
                self.solve_request(
                    self.build_queue_request(), self.capacity.cloud
                )
            except exception.InsufficientCapacity:
                raise error from None
            raise exception.SchedulingFailed(str(error))
        raise error

    def _describe_causes(self) -> str:
        text = ''
        for verb, paths in (
            ('replaces', self._member_states.replaced_hosts),
            ('resizes', self._resized_hosts),
        ):
            if paths:
                text += (
                    f' The update {verb} {format_names(list(paths))}, which '
                    f'requires the old and the new capacity at once.'
                )
        if hosts := {
            assignment.host for assignment in self._member_states.failed
        }:
            text += (
                f' The plan excluded {format_count(len(hosts), "host")} on '
                f"which a member had failed to start; the stack's events have "
                f'the cause.'
            )
        return text
