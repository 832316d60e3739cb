"""Model Nova's limits on the servers of a host as resource classes."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable

from heat_sched_plugins.model.cloud import MAX_AMOUNT, Host, Inventory, Kind
from heat_sched_plugins.model.problem import Problem
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.model.scheduler_rules import SchedulerRules

#: Synthetic classes, of which each server uses one unit. Reasons show them.
SERVER_COUNT_CLASS = 'instances (max_instances_per_host)'
BUILD_COUNT_CLASS = 'builds (max_io_ops_per_host)'


def add_instance_limits(problem: Problem) -> Problem:
    """Add ``SERVER_COUNT_CLASS``, if the new servers could reach a limit."""
    rules = problem.cloud.rules
    if not (rules and rules.has_instance_limit):
        return problem
    predecessor_counts = collections.Counter(
        member.previous_host for member in _list_new_servers(problem)
    )

    def build_inventory(host: Host) -> Inventory:
        return Inventory(
            _get_limit(
                host, rules, 'NumInstancesFilter', 'max_instances_per_host'
            ),
            _count_servers(host, predecessor_counts[host.name]),
        )

    return _add_class(problem, SERVER_COUNT_CLASS, build_inventory)


def add_build_limits(problem: Problem) -> Problem:
    """Add ``BUILD_COUNT_CLASS``, if the new servers could reach a limit.

    The limit is on concurrent builds, so a plan that exceeds it may still
    succeed, after retries.

    :returns: ``problem`` itself if there is no such limit.
    """
    rules = problem.cloud.rules
    if not (rules and rules.has_build_limit):
        return problem
    members = problem.request.members.values()
    existing_counts = collections.Counter(member.host for member in members)

    def build_inventory(host: Host) -> Inventory:
        limit = _get_limit(host, rules, 'IoOpsFilter', 'max_io_ops_per_host')
        # An inventory's usage includes the existing members.
        used = existing_counts[host.name]
        return Inventory(min(limit + used, MAX_AMOUNT), used)

    return _add_class(problem, BUILD_COUNT_CLASS, build_inventory)


def _add_class(
    problem: Problem, name: str, build_inventory: Callable[[Host], Inventory]
) -> Problem:
    cloud, members = problem.cloud, problem.request.members
    inventories = {
        host.name: build_inventory(host)
        for host in cloud.hosts
        if host.kind is Kind.SERVER
    }
    new_server_count = len(_list_new_servers(problem))
    if all(item.free >= new_server_count for item in inventories.values()):
        return problem
    hosts = tuple(
        dataclasses.replace(
            host, inventory={**host.inventory, name: inventories[host.name]}
        )
        if host.name in inventories
        else host
        for host in cloud.hosts
    )
    server_shapes = {
        shape
        for path, shape in problem.shapes.items()
        if members[path].kind is Kind.SERVER
    }
    new_shapes = {
        shape: dataclasses.replace(shape, demand={**shape.demand, name: 1})
        for shape in server_shapes
    }
    return dataclasses.replace(
        problem,
        cloud=dataclasses.replace(cloud, hosts=hosts),
        shapes={
            path: new_shapes.get(shape, shape)
            for path, shape in problem.shapes.items()
        },
    )


def _list_new_servers(problem: Problem) -> list[Member]:
    return [
        member
        for member in problem.request.members.values()
        if member.kind is Kind.SERVER and member.host is None
    ]


def _get_limit(
    host: Host, rules: SchedulerRules, filter_name: str, option_name: str
) -> int:
    """Return the limit of a filter and of its ``Aggregate`` subclass."""
    default_limit: int = getattr(rules, option_name)
    limits = [MAX_AMOUNT]
    if rules.has_filter(filter_name):
        limits.append(default_limit)
    if rules.has_filter(f'Aggregate{filter_name}'):
        limit = default_limit
        # Nova ignores all the aggregates' values if one is not an integer.
        with contextlib.suppress(ValueError):
            values = map(int, host.metadata.get(option_name, ()))
            limit = min(values, default=limit)
        limits.append(limit)
    return max(min(limits), 0)


def _count_servers(host: Host, predecessor_count: int) -> int:
    """Include the servers being replaced, which ``server_count`` omits."""
    reported_count = host.capabilities.get('num_instances')
    if not isinstance(reported_count, int):
        return host.server_count
    omitted_count = max(reported_count - host.server_count, 0)
    return host.server_count + min(omitted_count, predecessor_count)
