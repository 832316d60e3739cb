"""The schemas and values of the attributes of groups and policies."""

import functools
from typing import Any

from heat.common import exception
from heat.engine import attributes
from heat.engine.resource import Resource

from heat_sched_plugins import checker, conf, report
from heat_sched_plugins.conductor import (
    domain_aliases,
    member_health,
    plan_records,
)
from heat_sched_plugins.conductor.placement_status import PlacementStatus
from heat_sched_plugins.db.models import LeaseRecord
from heat_sched_plugins.model.formatting import format_timestamp
from heat_sched_plugins.stacks import heat_engine

PLACEMENTS, MEMBERS, LAYOUT = 'placements', 'members', 'layout'
SATISFIED, SHORTFALL = 'satisfied', 'shortfall'
EXPIRES_AT, STATE = 'expires_at', 'state'


def _build_uncached_schema(type_: str, description: str) -> attributes.Schema:
    return attributes.Schema(
        description, type=type_, cache_mode=attributes.Schema.CACHE_NONE
    )


GROUP_SCHEMA = {
    PLACEMENTS: _build_uncached_schema(
        attributes.Schema.MAP,
        'By the path of each server and volume, its domain at each level. '
        'Zones appear by name. Other domains appear by an alias that is '
        'stable within the project.',
    ),
    MEMBERS: _build_uncached_schema(
        attributes.Schema.LIST,
        'The paths of the direct members: servers, volumes and groups.',
    ),
    LAYOUT: _build_uncached_schema(
        attributes.Schema.MAP,
        'For all groups of the root stack: the tree of their domains, the '
        'state of each policy, and the impact of the failure of each domain. '
        '"openstack stack placement show" prints it.',
    ),
}

POLICY_SCHEMA = {
    SATISFIED: _build_uncached_schema(
        attributes.Schema.BOOLEAN,
        "Whether the members' current locations satisfy the policy.",
    ),
    SHORTFALL: _build_uncached_schema(
        attributes.Schema.INTEGER,
        'The amount by which the policy is violated; 0 if it is satisfied.',
    ),
}

LEASE_SCHEMA = {
    EXPIRES_AT: _build_uncached_schema(
        attributes.Schema.STRING,
        'For lease: when the lifetime ends, in UTC; null without a lifetime.',
    ),
    STATE: _build_uncached_schema(
        attributes.Schema.STRING,
        'For lease: running, noticed, releasing or released.',
    ),
}


def resolve_lease_attribute(lease: LeaseRecord, name: str) -> Any:
    """Return an attribute of a policy of the type ``lease``."""
    return {
        EXPIRES_AT: lease.expires_at and format_timestamp(lease.expires_at),
        STATE: lease.state.value,
        SATISFIED: True,
        SHORTFALL: 0,
    }[name]


def resolve_attribute(
    status: PlacementStatus | None, path: str, name: str
) -> Any:
    """Return an attribute of a group or policy; None if it is not planned."""
    if not status:
        return None
    request, shortfalls = status.problem.request, status.assessment.shortfalls
    if name in POLICY_SCHEMA and path in shortfalls:
        return shortfalls[path] if name == SHORTFALL else not shortfalls[path]
    if name not in GROUP_SCHEMA or path not in request.groups:
        return None
    if name == MEMBERS:
        return list(request.groups[path].members)
    if name == LAYOUT:
        return _build_layout(status)
    return {
        leaf: domain_aliases.get_aliases_by_level(
            status.plan.project_id,
            plan_records.get_host_domains(
                status.problem.cloud, status.placements[leaf]
            ),
        )
        for leaf in request.get_leaves(path)
    }


def check_policy(status: PlacementStatus | None, path: str) -> None:
    """Fail a stack check if the policy at ``path`` is hard and violated."""
    if not (status and (detail := status.assessment.details.get(path))):
        return
    if any(
        policy.path == path and not policy.soft
        for policy in status.problem.request.policies
    ):
        raise exception.Error(detail)


def report_shortfalls(
    resource: Resource, assessment: checker.Assessment | None
) -> None:
    """Add a stack event for each violation and warning of a new plan."""
    for detail in assessment.details.values() if assessment else ():
        heat_engine.add_event(resource, f'Placed with a shortfall. {detail}')
    for warning in assessment.warnings if assessment else ():
        heat_engine.add_event(resource, f'Placed with a warning. {warning}')


def _build_layout(status: PlacementStatus) -> report.Summary:
    visible_levels = conf.get_visible_levels()
    layout = report.build_member_summary(
        status.problem,
        status.placements,
        status.assessment,
        functools.partial(
            domain_aliases.get_domain_alias, status.plan.project_id
        ),
        hidden_levels=[
            level
            for level in status.problem.cloud.all_levels
            if level.lower() not in visible_levels
        ],
        server_names=status.server_names,
    )
    if health := member_health.list_health_entries(status):
        layout['health'] = health
    if status.is_predicted:
        layout['predicted'] = True
    return layout
