"""Convert an OS::Nova::ServerGroup that has servers of other stacks.

Heat deletes a Nova group once our group has replaced it. One that has servers
outside our group is retained instead, and new members boot into it as well, so
Nova's policy and ours both cover every server until the last has joined ours.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Set

from heat.common.context import RequestContext

from heat_sched_plugins import exception
from heat_sched_plugins.clients import nova_api
from heat_sched_plugins.db import (
    assignment_store,
    linked_stacks,
    nova_groups,
    plan_store,
    serialization,
)
from heat_sched_plugins.db.models import (
    Assignment,
    AssignmentState,
    Plan,
    RetainedNovaGroup,
)
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model import group_ids
from heat_sched_plugins.model.cloud import Kind
from heat_sched_plugins.model.formatting import format_count
from heat_sched_plugins.model.request import Group, Member
from heat_sched_plugins.stacks import heat_db, resource_category
from heat_sched_plugins.stacks.name_resolver import NameResolver
from heat_sched_plugins.stacks.request_builder import RequestBuilder


def find_spanning_groups(
    request_builder: RequestBuilder,
    resolver: NameResolver,
    is_host_aware: bool,
) -> dict[str, str]:
    """Return the converted Nova groups with servers outside the stack tree.

    :returns: the ID of each, by the path of the group that replaces it.
    :raises InvalidInput: if those servers could never join that group.
    """
    tree, spanning = request_builder.tree, {}
    physical_ids = {record.physical_id for record in tree.record_set or ()}
    for category in resource_category.GROUPS:
        for node in tree.nodes_by_category[category]:
            is_updated = node.record and node.stack_node.traversal
            if node.is_up_to_date or not is_updated:
                continue
            for record in node.records:
                nova_id = record.physical_id
                if not nova_id or group_ids.is_group_id(nova_id):
                    continue
                outside_ids = []
                with contextlib.suppress(LookupError):
                    server_ids = resolver.get_server_group(nova_id).server_ids
                    outside_ids = sorted(set(server_ids) - physical_ids)
                if not outside_ids:
                    continue
                if not is_host_aware or (
                    node.path not in request_builder.definitions.shared_groups
                ):
                    raise _build_conversion_error(node.path, outside_ids)
                spanning[node.path] = nova_id
    return spanning


def retain_groups(plan: Plan, spanning: Mapping[str, str]) -> None:
    """Store the result of ``find_spanning_groups``."""
    for path, nova_id in spanning.items():
        group_id = group_ids.build_group_id(plan.root_stack_id, path)
        nova_groups.store_group(group_id, nova_id, plan.project_id)


def get_retained_groups(
    root_stack_id: str, paths: Iterable[str]
) -> dict[str, str]:
    """Return the ID of each retained Nova group, by the path of our group."""
    paths_by_id = {
        group_ids.resolve_group_id(path, root_stack_id): path for path in paths
    }
    retained = nova_groups.get_nova_group_ids(paths_by_id)
    return {paths_by_id[key]: nova_id for key, nova_id in retained.items()}


def add_outside_servers(
    plan: Plan,
    document: PlanDocument,
    retained: Mapping[str, str],
    known_ids: Set[str | None],
) -> tuple[PlanDocument, list[Assignment]]:
    """Add the servers of retained Nova groups to the groups of ``document``.

    :param retained: the ID of each Nova group, by the path of our group.
    :param known_ids: the servers not to add.
    :returns: the new document, and unsaved assignments, without a host, for
        the servers that it adds.
    """
    groups, assignments = dict(document.groups), []
    for path, nova_id in retained.items():
        server_ids = nova_api.find_server_group_members(nova_id) or ()
        added = [
            Assignment(
                root_stack_id='',
                project_id=plan.project_id,
                path=f'server {server_id}',
                kind=Kind.SERVER,
                state=AssignmentState.PLACED,
                host='',
                domains={},
                member=serialization.dump_member(Member('')),
                physical_id=server_id,
            )
            for server_id in server_ids
            if server_id not in known_ids
        ]
        members = (*groups[path].members, *(row.path for row in added))
        groups[path] = Group(path, members)
        assignments += added
    return dataclasses.replace(document, groups=groups), assignments


def release_groups(
    context: RequestContext, project_id: str | None = None
) -> list[str]:
    """Delete the retained Nova groups that no server needs; return their IDs.

    :param project_id: None for all projects.
    """
    deleted_ids = []
    for row in nova_groups.list_groups(project_id):
        if any(_iter_retention_reasons(context, row)):
            continue
        # After a rollback, the Nova group belongs to its Heat resource again.
        if not heat_db.list_resource_rows_by_physical_id(
            context, row.nova_group_id
        ):
            nova_api.delete_server_group(row.nova_group_id)
            deleted_ids.append(row.nova_group_id)
        nova_groups.delete_group(row.group_id)
    return deleted_ids


def _iter_retention_reasons(
    context: RequestContext, row: RetainedNovaGroup
) -> Iterator[bool]:
    """Yield True for each reason to keep a Nova group, cheapest first."""
    owner_id = group_ids.get_owner_id(row.group_id)
    # The row is stored before the plan, and a rollback needs the Nova group.
    yield heat_db.is_stack_building(context, owner_id)
    if not (
        document := plan_store.load_document(plan_store.get_plan(owner_id))
    ):
        return
    shared_groups = linked_stacks.index_shared_groups(owner_id, document)
    if not (path := shared_groups.get(row.group_id)):
        return
    linked = linked_stacks.read_linked_stacks(owner_id, document)
    for stack_id in linked.stored_documents:
        yield heat_db.is_stack_building(context, stack_id)
    merged = linked.merge_document(document, [path])
    leaves = merged.get_leaves(path)
    members = [
        assignment
        for assignment in (
            *assignment_store.list_by_stack(owner_id),
            *linked.list_assignments(merged),
        )
        if assignment.path in leaves
    ]
    yield any(a.state in assignment_store.PENDING_STATES for a in members)
    server_ids = nova_api.find_server_group_members(row.nova_group_id) or ()
    yield not {a.physical_id for a in members}.issuperset(server_ids)


def _build_conversion_error(path: str, outside_ids: list[str]) -> Exception:
    return exception.InvalidInput(
        f'{path}: its Nova server group has '
        f'{format_count(len(outside_ids), "server")} outside this stack, '
        f'such as {outside_ids[0]}, which could not join the new group: that '
        f'needs a shared group, and a placement backend with access to hosts. '
        f'Leave {path} as an OS::Nova::ServerGroup.'
    )
