"""Construct the client of each service. No other module constructs one.

Nova and Cinder are accessed through their client libraries. Placement has
none, and Glance, Heat and Neutron need only a few requests, so these four are
accessed through keystoneauth adapters.
"""

from collections.abc import Mapping

from cinderclient import client as cinderclient
from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1.adapter import Adapter
from keystoneauth1.session import Session
from novaclient import client as novaclient

from heat_sched_plugins.clients.base import (
    CINDER_MICROVERSION,
    NOVA_MICROVERSION,
    PLACEMENT_MICROVERSION,
    CinderClient,
    CloudSettings,
    NovaClient,
)

#: The type of each service in Keystone's catalog.
SERVICE_TYPES = {
    'Cinder': 'block-storage',
    'Glance': 'image',
    'Heat': 'orchestration',
    'Neutron': 'network',
    'Keystone': 'identity',
    'Nova': 'compute',
    'Placement': 'placement',
}

_CONNECT_RETRIES = 1


def create_nova_client(
    session: Session, settings: CloudSettings, version: str = NOVA_MICROVERSION
) -> NovaClient:
    """Create a Nova client for the endpoint that ``settings`` selects."""
    return create_nova_client_from_arguments(
        version, _build_arguments(session, settings)
    )


def create_nova_client_from_arguments(
    version: str, arguments: Mapping[str, object]
) -> NovaClient:
    """Create a Nova client from keyword arguments, such as Heat's own."""
    return novaclient.Client(version, **arguments)


def create_cinder_client(
    session: Session,
    settings: CloudSettings,
    version: str = CINDER_MICROVERSION,
) -> CinderClient:
    """Create a Cinder client for the endpoint that ``settings`` selects."""
    return cinderclient.Client(
        version,
        service_type=SERVICE_TYPES['Cinder'],
        **_build_arguments(session, settings),
    )


def create_placement_adapter(
    session: Session, settings: CloudSettings
) -> Adapter:
    """Create the adapter that ``PlacementClient`` sends its requests to."""
    return _create_adapter(
        'Placement', session, settings, microversion=PLACEMENT_MICROVERSION
    )


def create_glance_adapter(
    session: Session, settings: CloudSettings
) -> Adapter:
    """Create an adapter for version 2 of the Image API."""
    return _create_adapter('Glance', session, settings, major_version='2')


def create_heat_adapter(session: Session, settings: CloudSettings) -> Adapter:
    """Create an adapter for the Orchestration API."""
    return _create_adapter('Heat', session, settings)


def create_neutron_adapter(
    session: Session, settings: CloudSettings
) -> Adapter:
    """Create an adapter for the Networking API. Paths start with /v2.0."""
    return _create_adapter('Neutron', session, settings)


def create_keystone_adapter(
    session: Session, settings: CloudSettings
) -> Adapter:
    """Create an adapter for version 3 of the Identity API."""
    return _create_adapter('Keystone', session, settings, major_version='3')


def find_catalog_ids(
    service: str, session: Session, settings: CloudSettings
) -> dict[str, str | None]:
    """Return the ``service_id`` and ``region_id`` of a service's endpoint.

    :raises keystoneauth1.exceptions.EndpointNotFound: if the catalog has none.
    """
    endpoint = session.get_endpoint_data(
        service_type=SERVICE_TYPES[service],
        interface=settings.interface,
        region_name=settings.region,
        discover_versions=False,
    )
    if not (endpoint and endpoint.service_id):
        raise keystone_errors.EndpointNotFound(service)
    return {
        'service_id': endpoint.service_id,
        'region_id': endpoint.region_name,
    }


def find_endpoint(
    service: str, session: Session, settings: CloudSettings
) -> str | None:
    """Return the URL of a service in ``SERVICE_TYPES``.

    :raises keystoneauth1.exceptions.EndpointNotFound: if the catalog has none.
    """
    return _create_adapter(service, session, settings).get_endpoint()


def _build_arguments(
    session: Session, settings: CloudSettings
) -> dict[str, object]:
    return {
        'session': session,
        'region_name': settings.region,
        'endpoint_type': settings.interface,
        'connect_retries': _CONNECT_RETRIES,
    }


def _create_adapter(
    service: str,
    session: Session,
    settings: CloudSettings,
    major_version: str | None = None,
    microversion: str | None = None,
) -> Adapter:
    return Adapter(
        session,
        service_type=SERVICE_TYPES[service],
        region_name=settings.region,
        interface=settings.interface,
        version=major_version,
        default_microversion=microversion,
        connect_retries=_CONNECT_RETRIES,
    )
