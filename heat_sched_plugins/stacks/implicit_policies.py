"""Derive policies from volume attachments, clones and Nova's own hints.

The names of these policies are stored in queue entries, and must not change.
"""

import collections
import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from heat_sched_plugins.model.cloud import ZONE, Kind
from heat_sched_plugins.model.request import PolicyOrigin
from heat_sched_plugins.stacks import (
    block_devices,
    resource_category,
    template_values,
    volume_sources,
)
from heat_sched_plugins.stacks.group_definitions import convert_nova_policy
from heat_sched_plugins.stacks.name_resolver import NameResolver
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.resource_category import ResourceCategory
from heat_sched_plugins.stacks.tree import StackTree

_SAME_ZONE = {'type': 'affinity', 'level': ZONE}
_SAME_HOST = {'type': 'affinity'}
_PROPERTIES_BY_HINT = {
    'same_host': _SAME_HOST,
    'different_host': {'type': 'anti-affinity'},
}


@dataclass(frozen=True)
class ImplicitPolicy:
    """A policy that the template implies without an OS::Scheduler type."""

    #: The path of both the policy and its group. Messages show it.
    name: str
    member_paths: tuple[str, ...]
    #: In the format of OS::Scheduler::Policy's properties.
    properties: Mapping[str, Any]
    origin: PolicyOrigin


class ImplicitPolicyBuilder:
    """Finds the implicit policies of a tree, and the members that they add.

    :param member_paths: the servers and volumes that are in a group.
    """

    def __init__(
        self,
        tree: StackTree,
        member_paths: Collection[str],
        resolver: NameResolver,
    ) -> None:
        self._tree = tree
        self._resolver = resolver
        self._planned_paths = set(member_paths)
        self.policies: list[ImplicitPolicy] = []
        #: The volumes in no group that are planned because a member uses them.
        self.attached_volumes: dict[str, ResourceNode] = {}
        #: By name, the kind and ID of each server or volume that a policy
        #: refers to and that the plan does not place.
        self.external_members: dict[str, tuple[Kind, str]] = {}
        #: The source of each clone, on whose backend Cinder creates it.
        self.clone_sources: dict[str, str] = {}
        #: The members with a policy that refers to a value not known yet.
        self.provisional_paths: set[str] = set()

        nodes = tree.nodes_by_category
        servers = [
            server
            for server in nodes[ResourceCategory.SERVER]
            if server.path in member_paths
        ]
        for server in servers:
            for device in block_devices.iter_block_devices(server):
                self._add_attachment(server, device.get('volume_id'))
                source = self._get_snapshot_source(device.get('snapshot_id'))
                self._add_attachment(server, source)
        for attachment in nodes[ResourceCategory.VOLUME_ATTACHMENT]:
            target = tree.find_by_reference(attachment['instance_uuid'])
            if target and target.path in member_paths:
                self._add_attachment(target, attachment['volume_id'])
        for volume in nodes[ResourceCategory.VOLUME]:
            if volume.path in member_paths:
                self._add_clone_policy(volume)
        self._add_hint_policies(servers)

    def _add_attachment(self, server: ResourceNode, reference: object) -> None:
        """Keep a server and the referenced volume in one zone."""
        self._include_volume(reference)
        if volume := self._resolve_member(server, reference, Kind.VOLUME):
            self.policies.append(
                ImplicitPolicy(
                    f'the zone of {server.path} and {volume}',
                    (server.path, volume),
                    _SAME_ZONE,
                    PolicyOrigin.VOLUME_ATTACHMENT,
                )
            )

    def _include_volume(self, reference: object) -> None:
        """Add the referenced volume to the plan, if the tree declares it."""
        volume = self._tree.find_by_reference(reference)
        if (
            not volume
            or volume.category is not ResourceCategory.VOLUME
            or volume.path in self._planned_paths
        ):
            return
        # Cinder chooses where a backup is restored; the server adapts to it.
        if not volume['backup_id']:
            self.attached_volumes[volume.path] = volume
            self._planned_paths.add(volume.path)
            self._add_clone_policy(volume)

    def _add_clone_policy(self, volume: ResourceNode) -> None:
        """Keep a volume on the backend of its source, if it has one."""
        image_name = volume_sources.get_image_name(volume.get_properties())
        image = volume_sources.find_image(
            self._tree, image_name, self._resolver
        )
        if '<' in str(image_name) and not volume['volume_type']:
            # An image that does not exist yet may set the volume's type.
            self.provisional_paths.add(volume.path)
        reference = volume['source_volid'] or self._get_snapshot_source(
            volume['snapshot_id'] or (image and image.root_snapshot_id)
        )
        self._include_volume(reference)
        if source := self._resolve_member(volume, reference, Kind.VOLUME):
            self.clone_sources[volume.path] = source
            self.policies.append(
                ImplicitPolicy(
                    f'the source of {volume.path}',
                    (volume.path, source),
                    _SAME_HOST,
                    PolicyOrigin.VOLUME_SOURCE,
                )
            )

    def _add_hint_policies(self, servers: list[ResourceNode]) -> None:
        servers_by_group = collections.defaultdict(list)
        for server in servers:
            hints = server['scheduler_hints']
            if template_values.is_unknown(hints):
                self.provisional_paths.add(server.path)
            if not isinstance(hints, Mapping):
                continue
            if hints.get('group'):
                servers_by_group[str(hints['group'])].append(server)
            # Nova applies these hints only to a server's first boot.
            if not server.physical_id:
                self._add_host_hint_policies(server, hints)
        for reference, group_servers in servers_by_group.items():
            self._add_server_group_policy(reference, group_servers)

    def _add_host_hint_policies(
        self, server: ResourceNode, hints: Mapping[str, Any]
    ) -> None:
        for hint, properties in _PROPERTIES_BY_HINT.items():
            for reference in template_values.iter_names(hints.get(hint)):
                if peer := self._resolve_member(
                    server, reference, Kind.SERVER
                ):
                    self.policies.append(
                        ImplicitPolicy(
                            f'the {hint} hint of {server.path} to {peer}',
                            (server.path, peer),
                            properties,
                            PolicyOrigin.SCHEDULER_HINT,
                        )
                    )

    def _add_server_group_policy(
        self, reference: str, servers: list[ResourceNode]
    ) -> None:
        """Add the policy of a Nova server group, with its existing members."""
        node = self._tree.find_by_reference(reference)
        if resource_category.is_group_id(reference) or (
            node and node.category is not ResourceCategory.NOVA_SERVER_GROUP
        ):
            return
        name = f'Nova server group {node.path if node else reference}'
        paths = [server.path for server in servers]
        properties = node and convert_nova_policy(
            name, node['policies'], node['rules']
        )
        if group_id := node.physical_id if node else reference:
            with contextlib.suppress(LookupError):
                group = self._resolver.get_server_group(group_id)
                properties = properties or convert_nova_policy(
                    name, group.policy, group.rules
                )
                paths += [
                    self._resolve_member(servers[0], server_id, Kind.SERVER)
                    for server_id in group.server_ids
                ]
        if properties and not template_values.is_unknown(properties):
            self.policies.append(
                ImplicitPolicy(
                    name,
                    tuple(dict.fromkeys(paths)),
                    properties,
                    PolicyOrigin.NOVA_SERVER_GROUP,
                )
            )

    def _get_snapshot_source(self, snapshot_id: object) -> str | None:
        """Return the ID of a snapshot's volume, UNKNOWN, or None."""
        if not snapshot_id:
            return None
        if str(snapshot_id).startswith('<'):
            return template_values.UNKNOWN
        with contextlib.suppress(LookupError):
            return self._resolver.get_snapshot(str(snapshot_id)).volume_id
        return None

    def _resolve_member(
        self, owner: ResourceNode, reference: object, kind: Kind
    ) -> str:
        """Return the name that the referenced member has in the plan.

        A member that the plan does not place is added to ``external_members``.

        :param owner: the member that has the reference. It is marked as
            provisional if the target does not exist yet.
        :returns: '' if the reference is empty or its target does not exist.
        """
        if not reference:
            return ''
        node = self._tree.find_by_reference(reference)
        if node and node.path in self._planned_paths:
            return node.path
        physical_id = node.physical_id if node else str(reference)
        if not physical_id or template_values.is_unknown(physical_id):
            self.provisional_paths.add(owner.path)
            return ''
        name = node.path if node else f'{kind.value} {physical_id}'
        self.external_members[name] = (kind, physical_id)
        return name
