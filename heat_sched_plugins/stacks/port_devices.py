"""Convert a server's SR-IOV ports to requests for PCI devices."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from heat.engine.resources.openstack.neutron import net, port, provider_net

from heat_sched_plugins.model.numa import (
    PHYSNET_PF_PREFIX,
    PHYSNET_PREFIX,
    PciPolicy,
    PciRequest,
)
from heat_sched_plugins.model.request import Member
from heat_sched_plugins.stacks import template_values
from heat_sched_plugins.stacks.name_resolver import NameResolver
from heat_sched_plugins.stacks.nodes import ResourceNode

_VNIC_TYPE = 'binding:vnic_type'

#: By vNIC type, the prefix of the name of the device that it requests.
_DEVICE_PREFIXES = {
    'direct': PHYSNET_PREFIX,
    'direct-physical': PHYSNET_PF_PREFIX,
    'macvtap': PHYSNET_PREFIX,
    'virtio-forwarder': PHYSNET_PREFIX,
}
_UNMODELED_VNIC_TYPES = (
    'accelerator-direct',
    'accelerator-direct-physical',
    'remote-managed',
    'vdpa',
)
_PORT_PROPERTIES = (
    _VNIC_TYPE,
    'network',
    'network_id',
    'qos_policy',
    'value_specs',
)


def add_port_requests(
    member: Member, server: ResourceNode, resolver: NameResolver
) -> Member:
    """Return ``member`` with what the server's ports require of its host."""
    requests, unmodeled = [], []
    for label, fields in _iter_ports(server, resolver):
        vnic_type = str(fields.get(_VNIC_TYPE))
        physnet = vnic_type in _DEVICE_PREFIXES and _get_physical_network(
            server, fields.get('network') or fields.get('network_id'), resolver
        )
        if physnet:
            policy = fields.get('numa_affinity_policy')
            requests.append(
                PciRequest(
                    f'{_DEVICE_PREFIXES[vnic_type]}{physnet}',
                    policy=PciPolicy(policy)
                    if policy in tuple(PciPolicy)
                    else None,
                )
            )
        elif vnic_type in (*_DEVICE_PREFIXES, *_UNMODELED_VNIC_TYPES):
            unmodeled.append(f'the {vnic_type} device of {label}')
        if physnet and _DEVICE_PREFIXES[vnic_type] == PHYSNET_PF_PREFIX:
            unmodeled.append(f'the virtual functions that {label} takes')
        profile = fields.get('binding:profile')
        if physnet and (
            fields.get('trusted') is not None
            or (isinstance(profile, dict) and 'trusted' in profile)
        ):
            unmodeled.append(f'the trusted mode of {label}')
        if fields.get('qos_policy') or fields.get('qos_policy_id'):
            unmodeled.append(f'the QoS policy of {label}')
    if not (requests or unmodeled):
        return member
    return dataclasses.replace(
        member,
        pci_requests=tuple(requests),
        unmodeled_requirements=(*member.unmodeled_requirements, *unmodeled),
    )


def _iter_ports(
    server: ResourceNode, resolver: NameResolver
) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield a label and the fields of each port whose fields are known."""
    entries = server['networks']
    for index, entry in enumerate(
        entries if isinstance(entries, list) else ()
    ):
        if not isinstance(entry, dict):
            continue
        reference, extra = (
            entry.get('port'),
            entry.get('port_extra_properties'),
        )
        if not reference and isinstance(extra, dict):
            network = entry.get('network') or entry.get('uuid')
            fields = _merge_value_specs(extra) | {'network': network}
            yield f'networks[{index}]', fields
        elif reference and not template_values.is_unknown(reference):
            node = server.stack_node.tree.find_by_reference(reference)
            if _is_declared(node, port.Port) and node:
                fields = {name: node[name] for name in _PORT_PROPERTIES}
                yield f'port {node.path}', _merge_value_specs(fields)
            elif name := node.physical_id if node else str(reference):
                # Heat itself reports a missing port.
                with contextlib.suppress(LookupError):
                    yield f'port {name}', resolver.get_port(name)


def _get_physical_network(
    server: ResourceNode, reference: object, resolver: NameResolver
) -> str | None:
    """Return None if the physical network is not known yet, or is hidden."""
    if not reference or template_values.is_unknown(reference):
        return None
    node = server.stack_node.tree.find_by_reference(reference)
    physnet = None
    if node and _is_declared(node, provider_net.ProviderNet):
        physnet = node['physical_network']
    elif node and _is_declared(node, net.Net):
        fields = _merge_value_specs({'value_specs': node['value_specs']})
        physnet = fields.get('provider:physical_network')
    if physnet and not template_values.is_unknown(physnet):
        return str(physnet)
    with contextlib.suppress(LookupError):
        if name := node.physical_id if node else str(reference):
            return resolver.get_physical_network(name)
    return None


def _is_declared(node: ResourceNode | None, resource_class: type) -> bool:
    """Return whether the template defines the properties of the resource."""
    return bool(
        node
        and issubclass(node.resource_class, resource_class)
        and not node.definition.external_id()
    )


def _merge_value_specs(fields: Mapping[str, Any]) -> dict[str, Any]:
    specs = fields.get('value_specs')
    return {
        **(specs if isinstance(specs, dict) else {}),
        **{name: value for name, value in fields.items() if value},
    }
