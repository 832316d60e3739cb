"""The filter's state while the heat-sched database fails or blocks."""

import socket

import pytest
from oslo_config import cfg

from heat_sched_plugins import conf, exception
from heat_sched_plugins.db import engine, migrations, plan_store
from heat_sched_plugins.db.models import ExclusiveDomainRecord, Plan
from heat_sched_plugins.db.move_store import ExclusiveDomainInfo, FilterState
from heat_sched_plugins.filters.state_cache import FilterStateCache
from tests.unit.filters.builders import build_assignment

DOMAIN = ExclusiveDomainInfo('stack', 'p', 'rack', 'a')


class MemoryReplica:
    """Replaces the aggregate, since Nova cannot be imported with Heat."""

    domains = ()

    def load_domains(self):
        return self.domains

    def store_domains(self, domains):
        self.domains = domains


def set_database_url(url):
    cfg.CONF.set_override('connection', url, conf.DATABASE_GROUP)


@pytest.fixture
def database_url(tmp_path):
    url = f'sqlite:///{tmp_path}/database'
    set_database_url(url)
    migrations.upgrade_schema()
    engine.replace_rows(
        Plan(root_stack_id='stack', project_id='project'),
        build_assignment(physical_id='member'),
        ExclusiveDomainRecord(**DOMAIN._asdict()),
    )
    yield url
    cfg.CONF.clear_override('connection', conf.DATABASE_GROUP)


@pytest.fixture
def replica():
    return MemoryReplica()


@pytest.fixture
def cache(database_url, replica):
    cache = FilterStateCache(lambda: None, replica)
    cache.refresh_state()
    return cache


@pytest.mark.parametrize('invalid_url', [None, 'sqlite:///{}/missing/file'])
def test_outage_fails_members_and_keeps_cached_domains(
    cache, database_url, invalid_url, tmp_path
):
    set_database_url(invalid_url and invalid_url.format(tmp_path))
    assert cache.get_state('non-member', False) == FilterState([DOMAIN])
    for server_uuid, has_ticket in (('member', False), (None, True)):
        with pytest.raises(exception.ServiceUnavailable):
            cache.get_state(server_uuid, has_ticket)
    set_database_url(database_url)
    assert cache.get_state('member', False) == FilterState([DOMAIN], 'stack')
    plan_store.purge_stack('stack')
    assert cache.get_state('non-member', False) == FilterState([])


def test_unresponsive_database_is_queried_once(cache):
    with socket.create_server(('127.0.0.1', 0)) as listener:
        port = listener.getsockname()[1]
        set_database_url(f'mysql+pymysql://127.0.0.1:{port}/database')
        for _ in range(5):
            assert cache.get_state(None, False) == FilterState([DOMAIN])
        listener.settimeout(60)
        with listener.accept()[0]:
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()


def test_process_started_during_outage_reads_replica(
    cache, replica, database_url
):
    set_database_url(None)
    new_cache = FilterStateCache(lambda: None, replica)
    assert new_cache.get_state(None, False) == FilterState([DOMAIN])
    assert new_cache.is_membership_unknown
    set_database_url(database_url)
    plan_store.purge_stack('stack')
    new_cache.refresh_state()
    assert not new_cache.is_membership_unknown
    assert replica.domains == []
