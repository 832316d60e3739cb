"""Adapter for the Heat APIs of the regions in a user's service catalog."""

from typing import Any

from heat.common import config as heat_config
from heat.common import exception
from heat.common.context import RequestContext
from heat.db import api as db_api
from heat.engine.resource import Resource
from heatclient import client as heat_client
from keystoneauth1.session import Session
from oslo_config import cfg

from heat_sched_plugins.exception import ConfigurationError

_SERVICE_TYPE = 'orchestration'
#: In seconds; the default of a Heat API's own rpc_response_timeout.
_REQUEST_TIMEOUT = 60


def read_resource_data(resource: Resource, key: str) -> str | None:
    """Return an entry that another worker may have written since the load."""
    if not resource.id:
        return None
    try:
        return str(
            db_api.resource_data_get(resource.context, resource.id, key)
        )
    except exception.NotFound:
        return None


class RegionCatalog:
    """The regions that have a Heat, and a client of the user for each.

    :raises ConfigurationError: if Heat does not use the catalog.
    """

    def __init__(self, context: RequestContext) -> None:
        if cfg.CONF.clients_heat.url:
            raise ConfigurationError(
                'A region policy needs the service catalog, but the operator '
                'has set [clients_heat] url in heat.conf.'
            )
        self._context = context
        # This loads the catalog if the request's token has none.
        context.clients.client_plugin('heat').get_heat_url()
        access = context.auth_plugin.get_access(context.keystone_session)
        interface = heat_config.get_client_option('heat', 'endpoint_type')
        endpoints = access.service_catalog.get_endpoints_data(
            _SERVICE_TYPE, interface
        )
        self._urls: dict[str, str] = {}
        for endpoint in endpoints.get(_SERVICE_TYPE, ()):
            if endpoint.region_name:
                self._urls.setdefault(endpoint.region_name, endpoint.url)
        #: The region in which Heat creates a stack that names none.
        self.local_region: str = (
            context.region_name
            or cfg.CONF.region_name_for_services
            or next(iter(self._urls), '')
        )
        #: The local region is first.
        self.region_names = sorted(
            self._urls, key=lambda name: (name != self.local_region, name)
        )

    def create_client(self, region: str) -> Any:
        """Return a python-heatclient client, whose requests have a timeout."""
        session = Session(
            auth=self._context.auth_plugin,
            timeout=_REQUEST_TIMEOUT,
            **heat_config.get_ssl_options('keystone'),
        )
        return heat_client.Client(
            '1',
            session=session,
            service_type=_SERVICE_TYPE,
            region_name=region,
            endpoint_override=self._urls.get(region),
        )
