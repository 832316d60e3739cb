"""Keystone sessions and raw REST requests for a sandbox."""

import functools
from typing import Any

from keystoneauth1 import exceptions, identity, session

from heat_sched_plugins.sandbox.state import Sandbox

_TIMEOUT = 300
_MICROVERSIONS = {
    'nova': 'compute 2.96',
    'placement': 'placement 1.38',
    'cinder': 'volume 3.60',
}


def create_session(sandbox: Sandbox, user: str) -> session.Session:
    """Return a session that authenticates as ``user`` and uses no proxy."""
    options: dict[str, Any] = sandbox.get_credentials(user)
    auth_plugin = identity.V3Password(**options)
    user_session = session.Session(auth_plugin, timeout=_TIMEOUT)
    user_session.session.trust_env = False
    return user_session


class ApiClient:
    """A REST client with one callable for each project.

    ``api.nova('GET', '/servers')`` returns the decoded body, or raises
    keystoneauth's exception for the status code.
    """

    def __init__(self, sandbox: Sandbox, user: str = 'admin') -> None:
        self.sandbox = sandbox
        self.session = create_session(sandbox, user)
        self.keystone = functools.partial(self._send_request, 'keystone')
        self.placement = functools.partial(self._send_request, 'placement')
        self.glance = functools.partial(self._send_request, 'glance')
        self.nova = functools.partial(self._send_request, 'nova')
        self.neutron = functools.partial(self._send_request, 'neutron')
        self.cinder = functools.partial(self._send_request, 'cinder')

    def _send_request(
        self,
        project: str,
        method: str,
        path: str,
        body: object = None,
        microversion: str | None = None,
    ) -> Any:
        options: dict[str, Any] = {'json': body}
        headers = {'Accept': 'application/json'}
        if isinstance(body, bytes):
            options = {'data': body}
            headers['Content-Type'] = 'application/octet-stream'
        if microversion := microversion or _MICROVERSIONS.get(project):
            headers['OpenStack-API-Version'] = microversion
        response = self.session.request(
            self.sandbox.get_url(project) + path,
            method,
            headers=headers,
            # A service restart closes the pooled connections.
            connect_retries=1,
            raise_exc=False,
            **options,
        )
        if not response.ok:
            error = exceptions.from_response(response, method, path)
            # keystoneauth cannot parse Nova's or Cinder's error bodies.
            error.args = (f'{project}: {method} {path}: {response.text}',)
            raise error
        return response.json() if response.content else None
