"""Create flavors, images, volume types and networks."""

from typing import Any

from heat_sched_plugins.model.cloud import Catalog, Flavor
from heat_sched_plugins.sandbox.seed.api import ApiClient


def create_catalog(api: ApiClient, catalog: Catalog) -> None:
    """Create the catalog, the image cirros and the network private."""
    for flavor in catalog.flavors.values():
        create_flavor(api, flavor)

    for name, specs in catalog.volume_types.items():
        volume_type = {'name': name, 'extra_specs': dict(specs)}
        api.cinder('POST', '/types', {'volume_type': volume_type})

    if api.sandbox.shared_ports:
        return  # The first region creates the images and the networks.

    for name, properties in {'cirros': {}, **catalog.images}.items():
        image: dict[str, Any] = {
            'name': name,
            'visibility': 'public',
            'container_format': 'bare',
            **properties,
            # Glance compares the format with the data.
            'disk_format': 'raw',
        }
        for key in image.keys() & {'size', 'status', 'virtual_size'}:
            del image[key]  # Glance sets these itself.
        for key in image.keys() & {'min_disk', 'min_ram'}:
            image[key] = int(image[key])
        response = api.glance('POST', '/v2/images', image)
        api.glance('PUT', response['file'], bytes(1024))

    networks = {'private': None, **catalog.physical_networks}
    for index, (name, physical_network) in enumerate(networks.items()):
        create_network(api, name, index, physical_network)


def create_network(
    api: ApiClient, name: str, index: int, physical_network: str | None = None
) -> str:
    """Create a shared network with the subnet 10.INDEX/16; return its id."""
    network = {'name': name, 'shared': True}
    if physical_network:
        network |= {
            'provider:network_type': 'flat',
            'provider:physical_network': physical_network,
        }
    response = api.neutron('POST', '/v2.0/networks', {'network': network})
    subnet = {
        'name': f'{name}-subnet',
        'network_id': response['network']['id'],
        'ip_version': 4,
        'cidr': f'10.{index}.0.0/16',
        'enable_dhcp': False,
    }
    api.neutron('POST', '/v2.0/subnets', {'subnet': subnet})
    return str(response['network']['id'])


def create_flavor(api: ApiClient, flavor: Flavor) -> str:
    """Create a public flavor, and return its id."""
    fields = {
        'name': flavor.name,
        'vcpus': flavor.vcpus,
        'ram': flavor.ram,
        'disk': flavor.disk,
        'swap': flavor.swap,
        'OS-FLV-EXT-DATA:ephemeral': flavor.ephemeral,
    }
    response = api.nova('POST', '/flavors', {'flavor': fields})['flavor']
    if flavor.extra_specs:
        api.nova(
            'POST',
            f'/flavors/{response["id"]}/os-extra_specs',
            {'extra_specs': dict(flavor.extra_specs)},
            # Later ones reject Ironic's specs, such as capabilities:boot_mode.
            microversion='compute 2.85',
        )
    return str(response['id'])
