"""The requests to Neutron for the provider attributes of networks."""

from collections.abc import Mapping
from typing import Any

from heat_sched_plugins.clients import api_errors, factory, sessions

_PHYSICAL_NETWORK = 'provider:physical_network'


def get_physical_networks(**filters: object) -> dict[str, str]:
    """Return the physical network of the networks that have one, by name.

    :param filters: the query parameters of Neutron's network list.
    """
    neutron = factory.create_neutron_adapter(
        sessions.get_session(), sessions.get_settings()
    )
    query = {**filters, 'fields': ['name', 'segments', _PHYSICAL_NETWORK]}
    with api_errors.translate_api_errors('Neutron'):
        response = neutron.get('/v2.0/networks', params=query)
    return {
        network['name']: physnet
        for network in response.json()['networks']
        if (physnet := _find_physical_network(network))
    }


def _find_physical_network(network: Mapping[str, Any]) -> str | None:
    """Return that of the first segment that has one, as Nova does."""
    segments = network.get('segments') or [network]
    physnets = (segment.get(_PHYSICAL_NETWORK) for segment in segments)
    return next(filter(None, physnets), None)
