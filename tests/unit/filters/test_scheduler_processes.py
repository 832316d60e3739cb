"""The filters, each in a process that has loaded only its own service."""

import functools
import importlib.metadata
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.unit.filters.scripts import run_script

PACKAGE = 'heat_sched_plugins'

get_distributions_by_module = functools.cache(
    importlib.metadata.packages_distributions
)


@pytest.fixture(scope='module')
def nova_results(tmp_path_factory):
    return run_script('nova_scenarios', tmp_path_factory.mktemp('nova'))


@pytest.fixture(scope='module')
def cinder_results(tmp_path_factory):
    return run_script('cinder_scenarios', tmp_path_factory.mktemp('cinder'))


def list_dependencies(distribution):
    """Return a distribution and its transitive requirements."""
    names, pending = set(), [distribution]
    while pending:
        if (name := canonicalize_name(pending.pop())) not in names:
            names.add(name)
            pending += [
                requirement.name
                for requirement in map(
                    Requirement, importlib.metadata.requires(name) or ()
                )
                if not requirement.marker
                or requirement.marker.evaluate({'extra': ''})
            ]
    return names


@pytest.mark.parametrize('service', ['nova', 'cinder'])
def test_filter_imports_only_dependencies_of_its_service(service, request):
    modules = request.getfixturevalue(f'{service}_results')['imports']
    assert f'{PACKAGE}.db.assignment_store' in modules
    forbidden = (f'{PACKAGE}.planning', f'{PACKAGE}.clients')
    assert not [module for module in modules if module.startswith(forbidden)]
    libraries = {
        module.partition('.')[0]
        for module in modules
        if not module.startswith('__editable__')
    } - {PACKAGE, *sys.stdlib_module_names}
    assert 'sqlalchemy' in libraries
    assert not libraries & {'heat', 'numpy'}
    dependencies = list_dependencies(service)
    for library in libraries:
        providers = get_distributions_by_module()[library]
        assert dependencies & set(map(canonicalize_name, providers)), library


def test_concurrent_moves_use_each_free_host_once(nova_results):
    expected = [[]] * 6 + [['host-298'], ['host-299']]
    assert nova_results['anti-affinity'] == expected


def test_concurrent_exclusive_moves_never_share_host(nova_results):
    assert nova_results['exclusive'] == [[], [], ['host-10'], ['host-11']]


def test_non_member_avoids_exclusive_source_and_destination(nova_results):
    assert nova_results['non-member'] == ['host-12']


def test_finished_move_does_not_block_its_destination(nova_results):
    assert nova_results['finished moves'] == [['host-299'], ['host-299']]


def test_record_finished_moves_clears_destinations(nova_results):
    assert nova_results['recorded destinations'] == ['host-299', 'host-299']
    assert nova_results['remaining destinations'] == []


def test_move_obeys_policy_committed_after_its_read(nova_results):
    assert nova_results['concurrent commit'] == ['host-262']


def test_server_ticket_selects_assigned_host_once(nova_results):
    assert nova_results['valid ticket'] == ['host-270']
    assert nova_results['reused ticket'] == []


def test_rebuild_bypasses_filter_only_with_forced_host(nova_results):
    assert nova_results['rebuild'] == ['host-271']
    assert nova_results['forged rebuild'] == []


def test_soft_policy_orders_hosts_and_keeps_alternates(nova_results):
    assert nova_results['soft'] == [243, 242, 290]


def test_soft_policy_selects_among_hosts_of_hard_policy(nova_results):
    assert nova_results['soft and hard'] == [242]


def test_database_error_leaves_soft_move_to_nova(nova_results):
    assert nova_results['soft in outage'] == [290, 243, 242]


def test_soft_move_counts_destination_of_moving_peer(nova_results):
    assert nova_results['soft evacuations'] == [[292, 291], [291, 292]]


def test_only_non_member_query_has_candidate_limit(nova_results):
    assert nova_results['non-member query']['is_limited']
    for name in ('member query', 'ticketless query', 'hinted query'):
        assert not nova_results[name]['is_limited']


def test_prefilter_keeps_different_host_hint_of_user(nova_results):
    assert not nova_results['member query']['different_host']
    hint = nova_results['hinted query']['different_host']
    assert hint == nova_results['other uuid']


def test_domain_replica_is_created_replaced_and_deleted(nova_results):
    assert nova_results['replica'] == [
        ['rack r1', 'rack r2'],
        ['rack r2', 'rack r3'],
        [],
    ]
    assert nova_results['empty replica'] is None


@pytest.mark.parametrize(
    ('scenario', 'expected_pools'),
    [
        ('no ticket', ['a1', 'b1']),
        ('valid ticket', ['a1']),
        ('reused ticket', []),
        ('other project', []),
        ('no database', []),
    ],
)
def test_cinder_filter_returns_pools_for_ticket(
    cinder_results, scenario, expected_pools
):
    assert cinder_results[scenario] == expected_pools


def test_shared_group_binds_boots_and_concurrent_moves(nova_results):
    assert nova_results['shared boot'] == []
    assert nova_results['shared replacement'] == []
    assert nova_results['shared moves'] == [[], [], ['host-234'], ['host-235']]
