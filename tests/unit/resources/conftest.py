"""Real resource objects on an unsaved stack, with mock service clients."""

import collections
import contextlib
from unittest import mock

import pytest
import yaml
from heat.engine import resource

from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks import heat_engine
from tests.fixtures import hot


@pytest.fixture
def load_stack(tmp_path):
    """Return a function that builds an unsaved stack from its resources."""
    # A resource has only a weak reference to its stack.
    stacks = []

    def load_resources(**resources):
        path = tmp_path / 'stack.yaml'
        path.write_text(yaml.safe_dump(hot.build_template(**resources)))
        tree = offline_plan.load_stack_tree(str(path))
        stacks.append(heat_engine.copy_stack(tree.root.heat_stack))
        return stacks[-1]

    return load_resources


@pytest.fixture
def plugins(monkeypatch):
    """Replace each resource's client plugins with mocks, by service name."""

    def build_plugin():
        return mock.Mock(ignore_not_found=contextlib.nullcontext())

    plugins = collections.defaultdict(build_plugin)

    def get_plugin(self, name=None):
        return plugins[name or self.default_client_name]

    def get_client(self, name=None, version=None):
        return get_plugin(self, name).client()

    monkeypatch.setattr(resource.Resource, 'client_plugin', get_plugin)
    monkeypatch.setattr(resource.Resource, 'client', get_client)
    return plugins


@pytest.fixture
def events(monkeypatch):
    """Return the list to which the reason of each stack event is appended."""
    reasons = []
    monkeypatch.setattr(
        heat_engine,
        'add_event',
        lambda _resource, reason, _state=None: reasons.append(reason),
    )
    return reasons


@pytest.fixture
def build_server(load_stack, plugins):
    """Return a function that builds a server with in-memory resource data."""

    def build_resource(**properties):
        server = load_stack(server=hot.build_server(**properties))['server']
        # Name translation would call the services.
        server.properties = server.t.properties(server.properties_schema)
        server.id, server.resource_id = 10, 'server-id'
        data = {}
        server.data = lambda: data
        server.data_set = data.__setitem__
        server.data_delete = lambda key: data.pop(key, None)
        return server

    return build_resource
