"""Export the live cloud as a cloud file."""

import dataclasses

from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.clients import (
    cinder_api,
    glance_api,
    neutron_api,
    nova_api,
    sessions,
)
from heat_sched_plugins.clients.host_details import ALL_DETAILS
from heat_sched_plugins.conductor import host_hardware, published_state
from heat_sched_plugins.db import published_nodes
from heat_sched_plugins.model import image_properties
from heat_sched_plugins.model.cloud import Catalog, Cloud
from heat_sched_plugins.model.numa import PHYSNET_PF_PREFIX, PHYSNET_PREFIX
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.stacks.name_resolver import Image

LOG = log.getLogger(__name__)


def read_cloud_and_catalog() -> tuple[Cloud, Catalog]:
    """Return the hosts, and the flavors, images and volume types."""
    cloud = _read_cloud(sessions.is_in_catalog('Cinder'))
    # A cloud file must not have a link to a domain without hosts.
    links = {
        (level, domain): capacity
        for (level, domain), capacity in cloud.links.items()
        if any(host.get_domain(level) == domain for host in cloud.hosts)
    }
    catalog = read_catalog(cloud.rules, _has_port_devices(cloud))
    return dataclasses.replace(cloud, links=links), catalog


def read_catalog(
    rules: SchedulerRules | None, includes_networks: bool
) -> Catalog:
    """Return the flavors, public images, volume types and shared networks."""
    has_cinder = sessions.is_in_catalog('Cinder')
    return Catalog(
        {flavor.name: flavor for flavor in nova_api.list_flavors()},
        _get_image_properties(rules),
        cinder_api.list_volume_types() if has_cinder else {},
        neutron_api.get_physical_networks(shared=True)
        if includes_networks
        else {},
    )


def _read_cloud(include_volumes: bool) -> Cloud:
    try:
        hardware = host_hardware.read_hardware(None)
    except exception.ConfigurationError as error:
        LOG.warning(
            'NUMA nodes, PCI devices and scheduler rules are omitted. %s',
            error,
        )
        reader = sessions.get_snapshot_reader()
        return reader.read_snapshot(include_volumes, ALL_DETAILS)
    reader = sessions.get_snapshot_reader(published_nodes.get_nodes)
    cloud = reader.read_snapshot(include_volumes, ALL_DETAILS)
    cloud = published_state.add_published_state(cloud)
    if any(h.nodes or h.pci_pools for h in hardware.hardware_by_host.values()):
        return hardware.apply_to_cloud(cloud)
    return cloud


def _has_port_devices(cloud: Cloud) -> bool:
    return any(
        name.startswith((PHYSNET_PREFIX, PHYSNET_PF_PREFIX))
        for host in cloud.hosts
        for pool in (host.hardware and host.hardware.pci_pools) or ()
        for name in pool.names
    )


def _get_image_properties(
    rules: SchedulerRules | None,
) -> dict[str, dict[str, str]]:
    """Return the scheduling properties of the public images, by name.

    The images of projects would make names ambiguous, and the file
    confidential.
    """
    attributes = []
    if rules and rules.isolated_images:
        attributes.append(image_properties.IMAGE_ID)
    if rules and rules.query_placement_for_image_type_support:
        attributes.append(image_properties.DISK_FORMAT)
    return {
        image['name']: image_properties.select_properties(image)
        | {key: str(image[key]) for key in attributes if image.get(key)}
        | Image.from_document(image['name'], image).to_document()
        for image in glance_api.list_public_images()
        if image['name']
    }
