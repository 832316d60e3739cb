"""A cloud of the real Placement application and canned Nova responses."""

import json

import pytest
import requests

from heat_sched_plugins import clients
from heat_sched_plugins.clients import sessions, snapshot
from heat_sched_plugins.clients.host_details import NO_DETAILS
from tests.fixtures import placement_app
from tests.unit.clients.conftest import FakeApi

SETTINGS = clients.CloudSettings(levels=('zone', 'rack'))


class SimulatedCloud(FakeApi):
    """Serves the requests of a snapshot, and records their paths."""

    def __init__(self):
        super().__init__()
        self.placement = placement_app.PlacementApp()
        self.paths = []
        #: Called with each request's path, before it is served.
        self.on_request = lambda path: None
        self.services, self.aggregates = {}, []
        #: By UUID. None makes every hypervisor request fail.
        self.hypervisors = {}

    def add_host(self, name, service_host=None, driver='QEMU', **options):
        """Add a provider, a node and a service; return the provider's UUID."""
        host = service_host or name
        uuid = self.placement.create_provider(name, **options)
        self.services[host] = {
            'host': host,
            'status': 'enabled',
            'state': 'up',
            'zone': 'az1',
        }
        self.hypervisors[uuid] = {
            'id': uuid,
            'service': {'host': host},
            'cpu_info': {'vendor': 'AMD'},
            'host_ip': '127.0.0.1',
            'hypervisor_type': driver,
            'hypervisor_version': 1,
        }
        return uuid

    def read_hosts(self, details=NO_DETAILS, get_published_nodes=None):
        self.paths.clear()
        reader = clients.SnapshotReader(
            sessions.get_session(), SETTINGS, get_published_nodes
        )
        return reader.read_snapshot(details=details).by_name

    def count_requests(self, prefix):
        return sum(path.startswith(prefix) for path in self.paths)

    def send(self, request, **_):
        path = request.path_url
        self.paths.append(path)
        self.on_request(path)
        if path.startswith(placement_app.PATH_PREFIXES):
            return self.placement.send(request)
        response = requests.Response()
        response.status_code, body = self._get_nova_response(path)
        response._content = json.dumps(body).encode()
        response.headers['Content-Type'] = 'application/json'
        response.request, response.url = request, request.url
        return response

    def _get_nova_response(self, path):
        if path.startswith('/os-services'):
            return 200, {'services': list(self.services.values())}
        if path == '/os-aggregates':
            return 200, {'aggregates': self.aggregates}
        if self.hypervisors is None:
            return 500, {'computeFault': {'message': 'A cell is down.'}}
        if path.startswith('/os-hypervisors/detail'):
            page = [] if 'marker' in path else [*self.hypervisors.values()]
            return 200, {'hypervisors': page}
        if hypervisor := self.hypervisors.get(path.rpartition('/')[2]):
            return 200, {'hypervisor': hypervisor}
        return 404, {'itemNotFound': {'message': 'Not found.'}}


@pytest.fixture
def simulated_cloud(api, monkeypatch):
    """Route the process's session to a ``SimulatedCloud``, with no cache."""
    cloud = SimulatedCloud()
    caches = snapshot._CACHES.copy()
    caches.clear()
    monkeypatch.setattr(snapshot, '_CACHES', caches)
    monkeypatch.setattr(
        requests.Session, 'get_adapter', lambda self, url: cloud
    )
    monkeypatch.setattr(sessions, '_get_region', lambda: None)
    session = sessions.get_session()
    monkeypatch.setattr(session, 'get_project_id', lambda: 'project')
    return cloud
