"""Cache GET responses that only an API write can change, for ``--quick``.

Heat looks up the flavor, image and network of each server several times, and
Nova lists a server's ports whenever Heat polls the server.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

import webob

from heat_sched_plugins.sandbox.services import Application

#: By project, the paths whose responses depend only on earlier requests to
#: these same paths. Neutron has no agents here, and Glance no import tasks.
_CACHEABLE_PATHS = {
    'neutron': re.compile('/'),
    'glance': re.compile('/'),
    'nova': re.compile(r'/v2\.1(/flavors|/?$)'),
}
#: The request fields that a response may depend on.
_KEY_FIELDS = (
    'PATH_INFO',
    'QUERY_STRING',
    'HTTP_ACCEPT',
    'HTTP_OPENSTACK_API_VERSION',
    'HTTP_X_OPENSTACK_NOVA_API_VERSION',
    'HTTP_X_AUTH_TOKEN',
    'HTTP_X_SERVICE_TOKEN',
)
_CACHEABLE_STATUS_CODES = (200, 300, 404)

_Response = tuple[str, list[tuple[str, str]], bytes]


def wrap_application(project: str, application: Application) -> Application:
    """Add a cache to a project's WSGI application, if it has use for one."""
    if project not in _CACHEABLE_PATHS:
        return application
    return ResponseCache(application, _CACHEABLE_PATHS[project])


class ResponseCache:
    """WSGI middleware whose cache is cleared by every write to ``paths``."""

    def __init__(self, application: Application, paths: re.Pattern[str]):
        self._application = application
        self._paths = paths
        self._responses: dict[tuple[object, ...], _Response] = {}

    def __call__(
        self, environ: dict[str, Any], start_response: Callable[..., object]
    ) -> Iterable[bytes]:
        if not self._paths.match(environ['PATH_INFO']):
            return self._application(environ, start_response)
        if environ['REQUEST_METHOD'] == 'GET':
            response = self._get_cached_response(environ)
        else:
            try:
                response = self._call_application(environ)
            finally:
                self._responses = {}
        status, headers, body = response
        start_response(status, list(headers))
        return [body]

    def _get_cached_response(self, environ: dict[str, Any]) -> _Response:
        # A write that ends meanwhile replaces the dict, which discards a
        # response that may predate the write.
        responses = self._responses
        key = tuple(environ.get(field) for field in _KEY_FIELDS)
        if key in responses:
            return responses[key]
        response = self._call_application(environ)
        if int(response[0].split()[0]) in _CACHEABLE_STATUS_CODES:
            responses[key] = response
        return response

    def _call_application(self, environ: dict[str, Any]) -> _Response:
        response = webob.Request(environ).get_response(self._application)
        return response.status, response.headerlist, response.body
