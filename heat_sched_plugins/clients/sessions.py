"""Provide the process's session, and the clients that use it.

The session has Heat's service credentials, unless a command has replaced them
with the operator's by calling ``set_session``.
"""

import functools
from collections.abc import Mapping
from typing import cast

from heat.common import config as heat_config
from keystoneauth1 import exceptions as keystone_errors
from keystoneauth1 import loading, plugin, service_token
from keystoneauth1.session import Session
from oslo_config import cfg

from heat_sched_plugins import conf, exception
from heat_sched_plugins.clients import factory
from heat_sched_plugins.clients.base import (
    NOVA_MICROVERSION,
    CloudSettings,
    NovaClient,
)
from heat_sched_plugins.clients.compute_nodes import GetPublishedNodes
from heat_sched_plugins.clients.placement import PlacementClient
from heat_sched_plugins.clients.snapshot import SnapshotReader

#: The timeout of each request, in seconds.
_REQUEST_TIMEOUT = 120

_operator_session: Session | None = None


def set_session(operator_session: Session) -> None:
    """Use ``operator_session`` instead of the service user's session."""
    global _operator_session
    _operator_session = operator_session


def get_session() -> Session:
    """Return the operator's session if set, otherwise the service user's."""
    return _operator_session or _get_service_session()


@functools.cache
def get_service_auth() -> plugin.BaseAuthPlugin:
    """Load the service user's credentials from ``auth_section``.

    :raises ConfigurationError: if they are missing or incomplete.
    """
    section = conf.CONF.auth_section
    loading.register_auth_conf_options(cfg.CONF, section)
    try:
        auth = loading.load_auth_from_conf_options(cfg.CONF, section)
    except keystone_errors.AuthPluginException:
        auth = None
    if auth is None:
        raise exception.ConfigurationError(
            f'Placement has no service credentials: the operator must set '
            f'auth_type and its options in [{section}] of heat.conf.'
        )
    return auth


def add_service_token(user_session: Session) -> plugin.BaseAuthPlugin:
    """Return credentials that send the user's and the service user's token."""
    return service_token.ServiceTokenAuthWrapper(
        cast(plugin.BaseAuthPlugin, user_session.auth), get_service_auth()
    )


def get_settings() -> CloudSettings:
    """Parse the ``[heat_sched]`` options that describe the cloud.

    :raises ConfigurationError: if a line of ``links`` or
        ``volume_backend_domains`` is malformed.
    """
    options = conf.CONF
    links, backend_domains = {}, {}
    try:
        for line in options.links:
            link, bandwidth = line.rsplit('=', 1)
            level, domain = link.split(':', 1)
            links[level.strip(), domain.strip()] = int(bandwidth)
        for line in options.volume_backend_domains:
            backend, *pairs = line.split()
            backend_domains[backend] = dict(
                pair.split('=', 1) for pair in pairs
            )
    except ValueError:
        raise exception.ConfigurationError(
            f'The operator must correct [{conf.GROUP}] links or '
            f'volume_backend_domains in heat.conf: a line is malformed.'
        ) from None
    return CloudSettings(
        levels=tuple(options.levels),
        cross_levels=tuple(options.cross_levels),
        links=links,
        volume_backend_domains=backend_domains,
        freepool=options.blazar_freepool,
        region=_get_region(),
        interface=_get_interface(),
    )


def is_in_catalog(service: str) -> bool:
    """Return whether a service, such as ``Cinder``, has an endpoint."""
    try:
        return bool(
            factory.find_endpoint(service, get_session(), get_settings())
        )
    except keystone_errors.EndpointNotFound:
        return False


def get_snapshot_reader(
    get_published_nodes: GetPublishedNodes | None = None,
) -> SnapshotReader:
    """Return a snapshot reader that uses the process's session."""
    return SnapshotReader(get_session(), get_settings(), get_published_nodes)


def get_placement_client() -> PlacementClient:
    """Return a Placement client that uses the process's session."""
    return PlacementClient(get_session(), _get_region(), _get_interface())


def get_nova_client(version: str = NOVA_MICROVERSION) -> NovaClient:
    """Return a Nova client that uses the process's session."""
    return factory.create_nova_client(get_session(), get_settings(), version)


def create_user_nova_client(
    version: str, arguments: Mapping[str, object]
) -> NovaClient:
    """Create a Nova client that adds the service token to a user's requests.

    :param arguments: the keyword arguments with which Heat creates its own
        Nova client for that user.
    """
    session = Session(
        auth=add_service_token(cast(Session, arguments['session'])),
        **heat_config.get_ssl_options('keystone'),
    )
    return factory.create_nova_client_from_arguments(
        version, {**arguments, 'session': session}
    )


@functools.cache
def _get_service_session() -> Session:
    return Session(
        auth=get_service_auth(),
        timeout=_REQUEST_TIMEOUT,
        **heat_config.get_ssl_options('keystone'),
    )


def _get_interface() -> str:
    """Return ``interface``, or else the one with which Heat calls Nova."""
    interface: str = conf.CONF.interface or heat_config.get_client_option(
        'nova', 'endpoint_type'
    )
    return interface.removesuffix('URL')


def _get_region() -> str | None:
    region: str | None = (
        conf.CONF.region_name or cfg.CONF.region_name_for_services
    )
    return region
