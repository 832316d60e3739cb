"""An in-memory HTTP transport for the real client libraries."""

import json
import urllib.parse
from typing import NamedTuple

import pytest
import requests
from keystoneauth1 import token_endpoint
from keystoneauth1.session import Session

from heat_sched_plugins.clients import CloudSettings, sessions

ENDPOINT = 'http://127.0.0.1'


class RecordedRequest(NamedTuple):
    method: str
    path: str
    query: dict
    body: object
    headers: dict


class FakeApi(requests.adapters.BaseAdapter):
    """Records requests and returns queued responses. It opens no socket."""

    def __init__(self):
        super().__init__()
        self.requests = []
        self._responses = {}

    def add_response(self, path, body=None, status=200, method='GET'):
        """Queue a response. The last one of a route is repeated."""
        self._responses.setdefault((method, path), []).append((status, body))

    def create_session(self, token):
        session = Session(token_endpoint.Token(ENDPOINT, token))
        session.session.trust_env = False
        return session

    def get_versions(self):
        """Return the microversion headers of the recorded requests."""
        return {
            request.headers.get('OpenStack-API-Version')
            for request in self.requests
        }

    def send(self, request, **_):
        url = urllib.parse.urlsplit(request.url)
        self.requests.append(
            RecordedRequest(
                request.method,
                url.path,
                dict(urllib.parse.parse_qsl(url.query)),
                request.body and json.loads(request.body),
                request.headers,
            )
        )
        queue = self._responses[request.method, url.path]
        response = requests.Response()
        response.status_code, body = queue.pop(0) if queue[1:] else queue[0]
        response._content = b'' if body is None else json.dumps(body).encode()
        response.headers['Content-Type'] = 'application/json'
        response.request, response.url = request, request.url
        return response

    def close(self):
        pass


@pytest.fixture
def api(monkeypatch, tmp_path):
    """Route the process's session, and any new one, to a ``FakeApi``."""
    fake_api = FakeApi()
    session = fake_api.create_session('service-token')
    monkeypatch.setenv('NOVACLIENT_UUID_CACHE_DIR', str(tmp_path))
    monkeypatch.setenv('CINDERCLIENT_UUID_CACHE_DIR', str(tmp_path))
    monkeypatch.setattr(
        requests.Session, 'get_adapter', lambda self, url: fake_api
    )
    monkeypatch.setattr(sessions, 'get_session', lambda: session)
    monkeypatch.setattr(sessions, 'get_service_auth', lambda: session.auth)
    monkeypatch.setattr(sessions, 'get_settings', CloudSettings)
    return fake_api
