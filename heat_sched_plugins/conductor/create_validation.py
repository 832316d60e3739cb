"""Reject a stack if Nova's or Cinder's API would reject one of its creates.

``create_checks`` predicts most errors. Nova itself judges those that depend on
its policy, its options or its validation of hardware specs. It has no dry run,
but it looks up the server group of a request after it has validated the flavor
and the image, and before it stores anything. So a request with the ID of no
group, a probe, fails with either a validation error or that lookup's error.
"""

from collections.abc import Iterable
from typing import NamedTuple

from heat.common.context import RequestContext
from keystoneauth1 import exceptions as keystone_errors
from novaclient import exceptions as nova_errors
from oslo_log import log
from oslo_utils import uuidutils

from heat_sched_plugins.clients.base import NovaClient
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.stacks import (
    block_devices,
    create_checks,
    member_specs,
)
from heat_sched_plugins.stacks.name_resolver import NameResolver
from heat_sched_plugins.stacks.nodes import ResourceNode
from heat_sched_plugins.stacks.request_builder import RequestBuilder

LOG = log.getLogger(__name__)

#: Further combinations of flavor and image are validated only at their boot.
MAX_PROBES = 16

#: The prefixes of the extra specs and image properties that Nova's API parses.
_VALIDATED_PREFIXES = ('hw:', 'hw_', 'img_', 'pci_passthrough:', 'resources')
#: In the message of Nova's BootFromVolumeRequiredForZeroDiskFlavor.
_ZERO_DISK_TEXT = 'zero disk'


class _Probe(NamedTuple):
    flavor_name: str
    image_id: str
    image_name: str
    #: In GiB. None if the server has the image as its ``image``.
    root_volume_size: int | None


def validate_creates(
    context: RequestContext,
    request_builder: RequestBuilder,
    resolver: NameResolver,
    paths: Iterable[str],
) -> None:
    """Validate the members at ``paths``, which the operation will create.

    :raises InvalidInput: with the member's path and the cause.
    """
    paths_by_probe: dict[_Probe, str] = {}
    for path in paths:
        node = request_builder.tree.nodes[path]
        member = request_builder.members[path]
        create_checks.validate_create(node, member, resolver)
        if probe := _build_probe(node, member, resolver):
            paths_by_probe.setdefault(probe, path)
    for probe, path in list(paths_by_probe.items())[:MAX_PROBES]:
        try:
            reason = _find_rejection_reason(context, probe)
        except (
            keystone_errors.ClientException,
            nova_errors.ClientException,
        ) as error:
            LOG.info('Nova did not validate %s: %s', probe, error)
            continue
        if reason:
            raise InvalidInput(
                f'{path}: Nova rejects flavor {probe.flavor_name} with image '
                f'{probe.image_name}: {reason}'
            )


def _build_probe(
    server: ResourceNode, member: Member, resolver: NameResolver
) -> _Probe | None:
    """Return None if a probe is unnecessary, or its inputs do not exist."""
    if not member.flavor or not member_specs.has_existing_flavor(server):
        return None
    keys = (*member.flavor.extra_specs, *member.image_properties)
    if not (
        create_checks.needs_zero_disk_permission(member)
        or any(key.startswith(_VALIDATED_PREFIXES) for key in keys)
    ):
        return None
    if not (image := block_devices.find_boot_image(server, resolver)):
        return None
    if not server['image']:
        size = max(image.min_disk, 1)
        return _Probe(str(server['flavor']), image.id, image.name, size)
    if member.boots_from_volume and not image.has_root_volume:
        return None
    return _Probe(str(server['flavor']), image.id, image.name, None)


def _find_rejection_reason(
    context: RequestContext, probe: _Probe
) -> str | None:
    plugin = context.clients.client_plugin('nova')
    flavor_id = plugin.find_flavor_by_name_or_id(probe.flavor_name)
    unused_id = uuidutils.generate_uuid()
    reason = _send_probe(plugin.client(), probe, flavor_id, unused_id)
    if not reason or unused_id in reason:
        return None
    # A site's API extension may reject every probe, such as for its name. Then
    # it also rejects this one, before Nova has looked up the flavor.
    control = _send_probe(plugin.client(), probe, unused_id, unused_id)
    return reason if control and unused_id in control else None


def _send_probe(
    nova: NovaClient, probe: _Probe, flavor_id: str, group_id: str
) -> str | None:
    """Return the message of Nova's validation error, if there is one."""
    root_volume = {
        'uuid': probe.image_id,
        'source_type': 'image',
        'destination_type': 'volume',
        'volume_size': probe.root_volume_size,
        'boot_index': 0,
        'delete_on_termination': True,
    }
    has_volume = probe.root_volume_size is not None
    try:
        server = nova.servers.create(
            'heat-sched-validation',
            None if has_volume else probe.image_id,
            flavor_id,
            nics='none',
            block_device_mapping_v2=[root_volume] if has_volume else None,
            scheduler_hints={'group': group_id},
        )
    except nova_errors.BadRequest as error:
        return str(error.message)
    except nova_errors.Forbidden as error:
        # Other rules may depend on attributes that the probe omits.
        if _ZERO_DISK_TEXT in error.message:
            return str(error.message)
        raise
    LOG.warning('Nova ignored the group hint of server %s.', server.id)
    nova.servers.delete(server.id)
    return None
