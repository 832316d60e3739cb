"""Translate client errors into errors that any project member may see."""

import contextlib
import http
from collections.abc import Iterator

from cinderclient import exceptions as cinder_errors
from keystoneauth1 import exceptions as keystone_errors
from novaclient import exceptions as nova_errors
from oslo_log import log

from heat_sched_plugins import conf, exception

LOG = log.getLogger(__name__)

_CLIENT_ERRORS = (
    cinder_errors.ClientException,
    keystone_errors.ClientException,
    nova_errors.ClientException,
)
_AUTH_ERRORS = (
    keystone_errors.AuthPluginException,
    keystone_errors.AuthorizationFailure,
)
_AUTH_STATUSES = (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN)


@contextlib.contextmanager
def translate_api_errors(service: str) -> Iterator[None]:
    """Log a client error and replace it with one that names no host or URL.

    :param service: the service's name in messages, such as ``Nova``.
    :raises ConfigurationError: if the credentials are rejected, or the
        catalog has no endpoint.
    :raises ServiceUnavailable: for any other client error.
    """
    try:
        yield
    except _CLIENT_ERRORS as error:
        LOG.warning('A request to %s failed: %s', service, error)
        raise _translate_error(service, error) from None


def _translate_error(
    service: str, error: Exception
) -> exception.HeatSchedError:
    if isinstance(error, cinder_errors.ClientException):
        status = error.code
    else:
        status = getattr(error, 'http_status', None)
    if status in _AUTH_STATUSES or isinstance(error, _AUTH_ERRORS):
        return exception.ConfigurationError(
            f"Heat's service credentials were rejected for {service}. The "
            f'operator must configure a user with the admin role in the '
            f'[{conf.CONF.auth_section}] section of heat.conf.'
        )
    if isinstance(error, keystone_errors.CatalogException):
        return exception.ConfigurationError(
            f'The service catalog has no endpoint for {service} with the '
            'region and interface that Heat is configured to use.'
        )
    return exception.ServiceUnavailable(
        f'{service} is not available. Try again later.'
    )
