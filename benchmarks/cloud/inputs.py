"""The templates and the clouds."""

import json
import random
from pathlib import Path
from typing import Any

import yaml

HOSTS_PER_RACK = 20
ZONES = 3
MAX_SERVERS_PER_HOST = 20
#: The demand of each existing server on a large cloud.
NON_MEMBER_DEMAND = {'VCPU': 1, 'MEMORY_MB': 2048, 'DISK_GB': 20}
HOST_INVENTORY = {'VCPU': 32, 'MEMORY_MB': 131072, 'DISK_GB': 2000}

ANTI_AFFINITY = {'type': 'anti-affinity'}
ZONE_SPREAD = {'type': 'spread', 'level': 'zone'}

Document = dict[str, Any]


def build_cloud(size: int) -> Document:
    """Return hosts in racks and zones, each with 1 to 20 existing servers."""
    rng = random.Random(size)
    hosts = []
    for index in range(size):
        rack, servers = (
            index // HOSTS_PER_RACK,
            rng.randint(1, MAX_SERVERS_PER_HOST),
        )
        hosts.append(
            {
                'name': f'host-{index}',
                'zone': f'az{rack % ZONES + 1}',
                'rack': f'rack-{rack}',
                'inventory': HOST_INVENTORY,
                'used': {
                    name: servers * NON_MEMBER_DEMAND[name]
                    for name in NON_MEMBER_DEMAND
                },
                'servers': servers,
            }
        )
    return {
        'levels': ['zone', 'rack'],
        'flavors': {'m1.small': {'vcpus': 1, 'ram': 2048, 'disk': 20}},
        'hosts': hosts,
    }


def build_server_template(
    count: int, *policies: Document, **server: object
) -> Document:
    """Return an OS::Heat::ResourceGroup of servers, grouped if policies."""
    properties = {'count': count, 'resource_def': _build_server(**server)}
    servers = _build_resource('OS::Heat::ResourceGroup', **properties)
    return _build_template(
        {'servers': servers} | _build_group(['servers'], policies)
    )


def build_flat_template(
    count: int, *policies: Document, **server: object
) -> Document:
    """Return the servers s0, s1..., in one group if there are policies."""
    servers = {f's{index}': _build_server(**server) for index in range(count)}
    return _build_template(servers | _build_group(['s*'], policies))


def build_tier_template(
    count: int, size: int, *policies: Document
) -> Document:
    """Return a flat template, with a port and a volume for each server."""
    resources = {}
    for tier in range(count):
        names = [f'server{tier}_{index}' for index in range(size)]
        for name in names:
            port = {'port': {'get_resource': f'{name}_port'}}
            volume = {'volume_id': {'get_resource': f'{name}_disk'}}
            resources |= {
                f'{name}_port': _build_resource(
                    'OS::Neutron::Port', network='n'
                ),
                f'{name}_disk': _build_resource('OS::Cinder::Volume', size=1),
                name: _build_server(
                    networks=[port],
                    block_device_mapping_v2=[volume | {'boot_index': -1}],
                ),
            }
        resources |= _build_group(names, policies, f'tier{tier}')
    return _build_template(resources)


def write_yaml(path: Path, document: Document) -> Path:
    # Through JSON, so that no shared value becomes an alias.
    copy = json.loads(json.dumps(document))
    path.write_text(yaml.safe_dump(copy, sort_keys=False))
    return path


def _build_group(
    members: list[str], policies: tuple[Document, ...], name: str = 'group'
) -> Document:
    if not policies:
        return {}
    group = _build_resource('OS::Scheduler::ResourceGroup', members=members)
    return {name: group} | {
        f'{name}_policy{index}': _build_resource(
            'OS::Scheduler::Policy', group={'get_resource': name}, **policy
        )
        for index, policy in enumerate(policies)
    }


def _build_server(**properties: object) -> Document:
    defaults = {
        'flavor': 'm1.small',
        'image': 'cirros',
        'networks': [{'allocate_network': 'none'}],
    }
    return _build_resource('OS::Nova::Server', **defaults | properties)


def _build_resource(name: str, /, **properties: object) -> Document:
    return {'type': name, 'properties': properties}


def _build_template(resources: Document) -> Document:
    return {'heat_template_version': '2018-08-31', 'resources': resources}
