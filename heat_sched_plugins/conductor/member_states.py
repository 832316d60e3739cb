"""Classify a stack's members as existing, being created or to be created."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from heat_sched_plugins.clients import locator
from heat_sched_plugins.conductor import boot_failures, pinned_domains
from heat_sched_plugins.db import assignment_store, serialization
from heat_sched_plugins.db.models import (
    UNSHELVE_SPEC_HASH,
    Assignment,
    AssignmentState,
    Plan,
)
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.model.topology import PinnedDomains
from heat_sched_plugins.stacks import member_specs
from heat_sched_plugins.stacks.heat_db import SHELVED_TRAVERSAL_KEY, Traversal
from heat_sched_plugins.stacks.nodes import Change, ResourceNode
from heat_sched_plugins.stacks.request_builder import RequestBuilder


@dataclass(frozen=True)
class TriggeringResource:
    """The resource that Heat is creating, and that has triggered the plan."""

    path: str
    traversal: Traversal
    resource_uuid: str
    #: Its properties, as Heat has resolved them.
    properties: dict[str, object]
    #: Whether it waits for its turn on a host where the create order matters.
    keeps_create_order: bool = True
    #: Whether a plan must put it before the other new servers of its host.
    starts_first: bool = False


class MemberStates:
    """The state of each member, from Heat, the services and the assignments.

    :param plan: the stack's last plan, or an empty one.
    :param assignments: all assignments of the stack.
    :param get_locations: returns where servers and volumes are now.
    """

    def __init__(
        self,
        request_builder: RequestBuilder,
        assignments: Sequence[Assignment],
        plan: Plan,
        trigger: TriggeringResource | None,
        get_locations: locator.GetLocations = locator.get_locations,
    ) -> None:
        self._request_builder = request_builder
        self._tree = request_builder.tree
        self._project_id = plan.project_id
        self._trigger = trigger
        #: By path: the physical IDs in its PLACED assignments.
        self._placed_ids = collections.defaultdict(list)
        for assignment in assignments:
            is_placed = assignment.state is AssignmentState.PLACED
            if is_placed and (physical_id := assignment.physical_id):
                self._placed_ids[assignment.path].append(physical_id)
        self._locations = get_locations(
            self._iter_physical_resources(), plan.project_id
        )
        #: By resource UUID: the assignment that the resource has acquired.
        self.assignments_by_resource = {
            assignment.resource_uuid: assignment
            for assignment in assignments
            if assignment.state in assignment_store.ACTIVE_STATES
        }
        #: By path: the host of each member that exists or is being created.
        self.hosts: dict[str, str] = {}
        #: By path: the assignment of each member that is being created.
        self.in_flight: dict[str, Assignment] = {}
        #: By path: the traversal that will create or unshelve the member.
        self.to_create: dict[str, Traversal] = {}
        #: By path in ``to_create``: the host of the member that it replaces.
        self.replaced_hosts: dict[str, str] = {}
        #: By path in ``to_create``: the ID of the server to unshelve.
        self.to_unshelve: dict[str, str] = {}
        #: The paths of the existing servers whose flavor changes.
        self.to_resize: set[str] = set()
        for path in request_builder.members:
            self._classify_member(self._tree.nodes[path])

        traversal_ids = {t.traversal_id for t in self.to_create.values()}
        #: The FAILED assignments of the running traversals.
        self.failed = [
            assignment
            for assignment in assignments
            if assignment.state is AssignmentState.FAILED
            and assignment.traversal_id in traversal_ids
        ]
        #: The assignments of the members that Heat will replace or remove.
        self.superseded = list(self._iter_superseded())
        #: By path in ``to_create``: the host that its traversal has planned.
        self.planned_hosts = {
            assignment.path: assignment.host
            for assignment in assignments
            if assignment.state is not AssignmentState.PLACED
            and (traversal := self.to_create.get(assignment.path))
            and assignment.traversal_id == traversal.traversal_id
        }
        self._retained_domains = pinned_domains.select_retained_domains(
            request_builder,
            plan,
            self.to_create.keys(),
            plan.traversal_id in traversal_ids,
        )

    def build_members(self, cloud: Cloud) -> dict[str, Member]:
        """Return the members by path. Those in ``to_create`` have no host."""
        failed_hosts = collections.defaultdict(set)
        for assignment in self.failed:
            failed_hosts[assignment.spec_hash].add(assignment.host)
        members = {}
        declared = self._request_builder.members | self._shelved_members
        for path, domains in self.compute_pinned_domains(cloud, {}).items():
            if path in declared:
                declared[path] = dataclasses.replace(
                    declared[path], pinned_domains=domains
                )
        for path, member in declared.items():
            if path in self.to_create:
                spec_hash = self.get_spec_hash(path)
                members[path] = dataclasses.replace(
                    member,
                    avoid_hosts=frozenset(failed_hosts[spec_hash]),
                    previous_host=self.planned_hosts.get(path)
                    or self.replaced_hosts.get(path)
                    or member.previous_host,
                )
            elif self.hosts.get(path) in cloud.by_name:
                members[path] = dataclasses.replace(
                    member, host=self.hosts[path]
                )
        if self._trigger and self._trigger.starts_first:
            path = self._trigger.path
            if path in members:
                members[path] = dataclasses.replace(
                    members[path], create_stage=-1
                )
        external_members = self._request_builder.implicit.external_members
        for name, (kind, physical_id) in external_members.items():
            location = self._locations.get(physical_id)
            if location and location.host in cloud.by_name:
                members[name] = Member(name, kind, host=location.host)
        return members

    def compute_pinned_domains(
        self, cloud: Cloud, new_hosts: Mapping[str, str]
    ) -> dict[str, PinnedDomains]:
        """Return the members' pinned domains, by path.

        :param new_hosts: by path, the hosts that a plan has selected.
        """
        shelved_hosts = {
            path: member.previous_host
            for path, member in self._shelved_members.items()
            if member.previous_host
        }
        current_hosts = shelved_hosts | self.replaced_hosts | self.hosts
        definitions = self._request_builder.definitions
        return pinned_domains.compute_pinned_domains(
            serialization.PlanDocument(
                definitions.groups,
                tuple(definitions.policies),
                unresolved=definitions.unresolved,
                is_partial=self._tree.is_partial,
            ),
            self._retained_domains,
            {**new_hosts, **current_hosts},
            cloud,
        )

    def get_spec_hash(self, path: str) -> str:
        """Return the ``spec_hash`` for the assignment of a new member."""
        if path in self.to_unshelve:
            return UNSHELVE_SPEC_HASH
        node = self._tree.nodes[path]
        return member_specs.compute_spec_hash(node.category, node.__getitem__)

    @functools.cached_property
    def request_digests(self) -> dict[str, str]:
        """By the path of each server to boot, the key of its observation."""
        # A retry uses the key under which its failure was recorded, even if
        # its hints were not known yet when that attempt was planned.
        failed = {(a.path, a.spec_hash): a.request_digest for a in self.failed}
        digests = {}
        for path in self.to_create.keys() - self.to_unshelve.keys():
            member = self._request_builder.members[path]
            if member.kind is Kind.SERVER:
                spec_hash = self.get_spec_hash(path)
                hints = self._tree.nodes[path]['scheduler_hints']
                digests[path] = failed.get(
                    (path, spec_hash)
                ) or boot_failures.compute_request_digest(
                    self._project_id, spec_hash, member, hints
                )
        return digests

    @functools.cached_property
    def _shelved_members(self) -> dict[str, Member]:
        """The servers to unshelve, with their stored requirements.

        Heat applies template changes to a server only after the unshelve.
        """
        paths_by_id = {
            physical_id: path for path, physical_id in self.to_unshelve.items()
        }
        if not paths_by_id:
            return {}
        return {
            path: serialization.build_member(row.member, path=path)
            for row in assignment_store.list_shelved_servers(paths_by_id)
            if (path := paths_by_id[row.physical_id])
        }

    def _classify_member(self, node: ResourceNode) -> None:
        record, traversal = node.record, node.stack_node.traversal
        assignment = (
            self.assignments_by_resource.get(record.uuid) if record else None
        )
        is_in_progress = record is not None and record.status == 'IN_PROGRESS'
        # Its assignment may have been confirmed since the record was read.
        is_creating = record is not None and record.action == 'CREATE'
        if self._trigger and self._trigger.path == node.path:
            self._add_to_create(node, self._trigger.traversal)
            self._add_to_unshelve_if_released(node)
        elif (
            assignment
            and is_in_progress
            and (assignment.state is AssignmentState.ACQUIRED or is_creating)
        ):
            self.in_flight[node.path] = assignment
            self.hosts[node.path] = assignment.host
        elif traversal and (
            self._will_be_created(node)
            or self._add_to_unshelve_if_released(node)
        ):
            self._add_to_create(node, traversal)
        elif location := self._locations.get(node.physical_id or ''):
            # A shelved server keeps its assigned host, for its unshelve.
            assigned_host = assignment.host if assignment else ''
            self.hosts[node.path] = location.host or assigned_host
            if location.host and node.change is Change.RESIZE:
                self.to_resize.add(node.path)

    def _add_to_unshelve_if_released(self, node: ResourceNode) -> bool:
        """Return whether the running update will unshelve the server."""
        record, update = node.record, node.stack_node.tree.root_update
        if not (record and record.physical_id and update):
            return False
        location = self._locations.get(record.physical_id)
        release_traversal_id = record.data.get(
            SHELVED_TRAVERSAL_KEY, update.traversal_id
        )
        if (
            location
            and not location.host
            and release_traversal_id != update.traversal_id
        ):
            self.to_unshelve[node.path] = record.physical_id
        return node.path in self.to_unshelve

    def _will_be_created(self, node: ResourceNode) -> bool:
        record = node.record
        if node.definition.external_id() or node.stack_node.tree.is_adopting:
            return False
        if not record or record.action in ('INIT', 'DELETE'):
            return True
        if record.state != ('CREATE', 'IN_PROGRESS'):
            return node.is_replaced
        location = self._locations.get(record.physical_id or '')
        return not location or location.is_failed

    def _add_to_create(self, node: ResourceNode, traversal: Traversal) -> None:
        self.to_create[node.path] = traversal
        for physical_id in self._list_physical_ids(node):
            location = self._locations.get(physical_id)
            if location and location.host and not location.is_failed:
                self.replaced_hosts.setdefault(node.path, location.host)

    def _iter_superseded(self) -> Iterator[Assignment]:
        known_uuids = {record.uuid for record in self._tree.record_set or ()}
        for resource_uuid, assignment in self.assignments_by_resource.items():
            node = self._tree.nodes.get(assignment.path)
            record = node.record if node else None
            is_current = record and record.uuid == resource_uuid
            if resource_uuid in known_uuids and (
                not is_current or assignment.path in self.to_create
            ):
                yield assignment

    def _iter_physical_resources(self) -> Iterator[tuple[Kind, str]]:
        yield from self._request_builder.implicit.external_members.values()
        for path, member in self._request_builder.members.items():
            for physical_id in self._list_physical_ids(self._tree.nodes[path]):
                yield member.kind, physical_id

    def _list_physical_ids(self, node: ResourceNode) -> list[str]:
        """Return a member's current and earlier physical IDs.

        They include those in a nested stack that is replaced as a whole.
        """
        ids = [node.physical_id, *(r.physical_id for r in node.records)]
        return [*filter(None, ids), *self._placed_ids.get(node.path, ())]
