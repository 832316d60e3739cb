"""Assess the current locations of a stack's members against its policies."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from heat_sched_plugins import checker
from heat_sched_plugins.clients.locator import ResourceLocation
from heat_sched_plugins.conductor import domain_aliases, shared_groups
from heat_sched_plugins.conductor.drivers.base import Driver
from heat_sched_plugins.conductor.drivers.host import HostDriver
from heat_sched_plugins.conductor.shared_capacity import SharedCapacity
from heat_sched_plugins.db import assignment_store, plan_store, serialization
from heat_sched_plugins.db.models import Assignment, AssignmentState, Plan
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model.cloud import HOST, Cloud
from heat_sched_plugins.model.problem import (
    DEFAULT_TIME_LIMIT,
    Preference,
    Problem,
)
from heat_sched_plugins.model.request import Group, Member, Request
from heat_sched_plugins.planning import matching


@dataclass(frozen=True)
class PlacementStatus:
    """The hosts of a stack's members, and the assessment of its policies."""

    plan: Plan
    problem: Problem
    #: The host of each member by path; the planned one if it is not created.
    placements: dict[str, str]
    #: By path.
    assignments: dict[str, Assignment]
    assessment: checker.Assessment
    #: By path, the members that exist, including those with no host.
    resources: dict[str, ResourceLocation] = field(default_factory=dict)
    #: By path, the names in Nova.
    server_names: dict[str, str] = field(default_factory=dict)
    #: Whether this is the result of a dry run.
    is_predicted: bool = False


def get_placement_status(
    root_stack_id: str,
    driver: Driver | None = None,
    locations: Mapping[str, Mapping[str, str]] | None = None,
    capacity: SharedCapacity | None = None,
    is_complete: bool = False,
) -> PlacementStatus | None:
    """Return the status of a stack, or None if it has no plan.

    :param driver: if None, the hosts are read with the admin credentials.
    :param locations: by path, domain aliases that override the member's
        current location.
    :param capacity: a snapshot to use instead of reading one.
    :param is_complete: see ``shared_groups.merge_stack``.
    """
    if not (plan := plan_store.get_plan(root_stack_id)):
        return None
    assignments = [
        assignment
        for assignment in assignment_store.list_by_stack(root_stack_id)
        if assignment.state is not AssignmentState.FAILED
    ]
    return build_status(
        plan, assignments, driver, locations, capacity, is_complete
    )


def build_status(
    plan: Plan,
    assignments: Sequence[Assignment],
    driver: Driver | None,
    locations: Mapping[str, Mapping[str, str]] | None = None,
    capacity: SharedCapacity | None = None,
    is_complete: bool = False,
) -> PlacementStatus | None:
    """Do as ``get_placement_status``, for rows that need not be stored."""
    plan, assignments = shared_groups.merge_stack(
        plan, assignments, is_complete
    )
    if not (document := plan_store.load_document(plan)):
        return None
    if driver:
        cloud, hosts, by_id = driver.get_member_hosts(plan, assignments)
    else:
        cloud, hosts, by_id = HostDriver.get_member_hosts(
            plan, assignments, capacity
        )
    if locations:
        by_alias = domain_aliases.get_hosts_by_alias(plan.project_id, cloud)
        for assignment in assignments:
            alias = locations.get(assignment.path, {}).get(HOST)
            if host := by_alias.get(alias):
                hosts[assignment.ticket] = host
    status = assess_assignments(plan, document, assignments, cloud, hosts)
    if locations is not None:
        # Other resources read this status, so it must not follow live state.
        return status
    by_path = {row.path: row for row in assignments} | status.assignments
    resources = {
        path: by_id[row.physical_id]
        for path, row in by_path.items()
        if row.physical_id and row.physical_id in by_id
    }
    names = {path: item.name for path, item in resources.items() if item.name}
    return dataclasses.replace(status, resources=resources, server_names=names)


def assess_assignments(
    plan: Plan,
    document: PlanDocument,
    assignments: Sequence[Assignment],
    cloud: Cloud,
    hosts: Mapping[str, str],
) -> PlacementStatus:
    """Assess the policies of ``document`` with the members on ``hosts``.

    :param hosts: by ticket. An assignment without a host is omitted.
    """
    by_path, placements = {}, {}
    # A replacement overwrites the superseded assignment at its path.
    for assignment in sorted(assignments, key=lambda a: not a.superseded):
        if host := hosts.get(assignment.ticket):
            by_path[assignment.path] = assignment
            placements[assignment.path] = host

    members = {
        path: dataclasses.replace(
            serialization.load_member(assignment),
            host=placements[path],
            pinned_domains=document.pinned_domains.get(path, {}),
        )
        for path, assignment in by_path.items()
    }
    _restrict_to_spread_domains(members, document, cloud)
    known_paths = members.keys() | document.groups.keys()
    groups = {
        path: Group(path, tuple(m for m in group.members if m in known_paths))
        for path, group in document.groups.items()
    }
    request = Request(members, groups, document.policies, plan.project_id)
    problem = matching.build_problem(
        request, cloud, Preference.SPREAD, DEFAULT_TIME_LIMIT
    )
    assessment = checker.assess(problem, placements)
    return PlacementStatus(plan, problem, placements, by_path, assessment)


def _restrict_to_spread_domains(
    members: dict[str, Member], document: PlanDocument, cloud: Cloud
) -> None:
    """Limit each member of a spread to the domains stored with the plan.

    A domain that the operator adds later then does not violate the spread.
    """
    for policy in document.policies:
        if policy.balances_domains:
            domains = document.spread_domains[policy.path]
            hosts = frozenset(
                host.name
                for host in cloud.hosts
                if host.get_domain(policy.level) in domains
            )
            for path in document.get_leaves(policy.group) & members.keys():
                only_hosts = members[path].only_hosts
                members[path] = dataclasses.replace(
                    members[path],
                    only_hosts=hosts & only_hosts if only_hosts else hosts,
                )
