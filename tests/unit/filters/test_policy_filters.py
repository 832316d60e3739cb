"""The hosts that a policy allows for a server whose peers may be moving."""

import dataclasses
import itertools
import random

import pytest

from heat_sched_plugins.filters.move_check.policy_filters import (
    filter_improving_hosts,
)
from heat_sched_plugins.model.group_view import GroupView
from heat_sched_plugins.model.request import Policy
from tests.unit.filters.builders import (
    HOSTS,
    TOPOLOGY,
    build_move_context,
    get_racks,
    list_allowed_hosts,
)

HOST_AFFINITY = {'type': 'affinity'}
RACK_AFFINITY = {'type': 'affinity', 'level': 'rack'}
RACK_ANTI_AFFINITY = {'type': 'anti-affinity', 'level': 'rack'}
RACK_SPREAD = {'type': 'spread', 'level': 'rack'}
LINKS = {('rack', 'a'): 20, ('rack', 'b'): 10, ('rack', 'c'): 20}


def is_safe_move(policy, direct_members, hosts_before, hosts_after):
    """Apply the definitions, without the filter's optimizations."""
    racks_before, racks_after = (
        {path: host[0] for path, host in hosts.items()}
        for hosts in (hosts_before, hosts_after)
    )
    if policy.has_traffic:
        old_loads = policy.compute_link_loads(direct_members, racks_before)
        new_loads = policy.compute_link_loads(direct_members, racks_after)
        return all(
            new_loads.get(rack, 0) <= max(capacity, old_loads.get(rack, 0))
            for (_level, rack), capacity in LINKS.items()
        )
    old_shortfall, new_shortfall = (
        policy.compute_shortfall(
            GroupView(direct_members, racks, spread_domains=set('abc'))
        )
        for racks in (racks_before, racks_after)
    )
    return new_shortfall <= old_shortfall


@pytest.mark.parametrize(
    'properties',
    [
        RACK_AFFINITY | {'max_domains': 2},
        RACK_ANTI_AFFINITY | {'max_per_domain': 2},
        RACK_SPREAD,
        {'type': 'survive', 'level': 'rack', 'keep': 2},
        {'type': 'traffic', 'bandwidth': 10},
    ],
    ids=lambda properties: properties['type'],
)
def test_host_is_allowed_iff_safe_in_every_outcome(properties):
    rng, results = random.Random(1), set()
    for _ in range(150):
        paths = ['server', 'p1', 'p2', 'p3', 'p4'][: rng.randint(3, 5)]
        hosts_by_path = {path: rng.choice(HOSTS) for path in paths}
        for path in rng.sample(paths[1:], rng.randint(0, 2)):
            hosts_by_path[path] += '>' + rng.choice(HOSTS)
        rng.shuffle(paths)
        context = build_move_context(
            properties,
            hosts_by_path,
            groups={'g': ['inner', *paths[2:]], 'inner': paths[:2]},
            spread_domains={'p': frozenset('abc')},
            links=LINKS,
        )
        (policy,) = context.policies
        direct_members = [paths[:2], *([path] for path in paths[2:])]
        outcomes = [
            dict(zip(hosts_by_path, hosts, strict=True))
            for hosts in itertools.product(
                *(move.split('>') for move in hosts_by_path.values())
            )
        ]
        expected = [
            host
            for host in HOSTS
            if all(
                is_safe_move(
                    policy, direct_members, outcome, outcome | {'server': host}
                )
                for outcome in outcomes
            )
        ]
        assert list_allowed_hosts(context) == expected, hosts_by_path
        results.add(expected == HOSTS)
    assert results == {True, False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class NoSingleMember(Policy):
    """A type that sets none of the optional properties."""

    type = 'no-single-member'

    def compute_shortfall(self, view):
        counts = map(len, view.members_by_domain.values())
        return sum(count == 1 for count in counts)


def test_new_policy_type_is_enforced_by_default():
    policy = NoSingleMember(path='p', group='g', level='rack')
    peers = {'p1': 'a2', 'p2': 'a3', 'p3': 'b1', 'p4': 'b2'}
    context = build_move_context(policy, {'server': 'a1', **peers})
    assert get_racks(list_allowed_hosts(context)) == 'ab'


def test_many_moving_peers_count_at_source_and_destination():
    peers = {
        f'p{index}': f'{HOSTS[index]}>{HOSTS[index + 5]}'
        for index in range(1, 6)
    }
    context = build_move_context(
        {'type': 'anti-affinity'}, {'server': 'a1', **peers}
    )
    assert list_allowed_hosts(context) == ['a1', 'd3']


def test_affinity_keeps_server_on_available_host():
    context = build_move_context(HOST_AFFINITY, {'server': 'a1', 'p1': 'a1'})
    assert list_allowed_hosts(context) == ['a1']


def test_affinity_lets_first_server_leave_unavailable_host():
    context = build_move_context(
        HOST_AFFINITY, {'server': 'a1', 'p1': 'a1'}, unavailable_hosts=['a1']
    )
    assert list_allowed_hosts(context) == HOSTS[1:]


@pytest.mark.parametrize('peer_host', ['a1>b1', 'b1'])
def test_affinity_makes_later_servers_follow_first(peer_host):
    context = build_move_context(
        HOST_AFFINITY,
        {'server': 'a1', 'p1': peer_host, 'p2': 'a1'},
        unavailable_hosts=['a1'],
    )
    assert list_allowed_hosts(context) == ['b1']


def test_affinity_holds_if_only_peer_host_is_unavailable():
    context = build_move_context(
        RACK_AFFINITY, {'server': 'a1', 'p1': 'a2'}, unavailable_hosts=['a2']
    )
    assert list_allowed_hosts(context) == ['a1', 'a3']


def test_drained_affinity_group_prefers_its_rack():
    context = build_move_context(
        RACK_AFFINITY, {'server': 'a1', 'p1': 'a1'}, unavailable_hosts=['a1']
    )
    assert list_allowed_hosts(context, filter_improving_hosts) == ['a2', 'a3']


@pytest.mark.parametrize(
    ('unavailable_hosts', 'expected_racks'),
    [(['a1'], 'a'), (['a1', 'a2', 'a3'], 'bc')],
)
def test_spread_ignores_only_fully_unavailable_rack(
    unavailable_hosts, expected_racks
):
    context = build_move_context(
        RACK_SPREAD,
        {'server': 'a1', 'p1': 'b1', 'p2': 'c1'},
        unavailable_hosts,
        spread_domains={'p': frozenset('abc')},
    )
    allowed_hosts = list_allowed_hosts(context, hosts=HOSTS[:9])
    assert get_racks(allowed_hosts) == expected_racks


def test_violated_policy_allows_same_shortfall_and_prefers_less():
    context = build_move_context(
        RACK_ANTI_AFFINITY, {'server': 'a1', 'p1': 'a2', 'p2': 'b1'}
    )
    assert get_racks(list_allowed_hosts(context)) == 'abcd'
    improving_hosts = list_allowed_hosts(context, filter_improving_hosts)
    assert get_racks(improving_hosts) == 'cd'


def test_first_boot_is_rejected_if_peer_enters_its_domain():
    context = build_move_context(
        RACK_ANTI_AFFINITY, {'server': 'a1', 'p1': 'b1>a2'}, is_first_boot=True
    )
    assert list_allowed_hosts(context, hosts=['a1']) == []


def test_first_boot_skips_spread_with_unplanned_members():
    context = build_move_context(
        RACK_SPREAD,
        {'server': 'a1', 'p1': 'a2'},
        is_first_boot=True,
        groups={'g': ['server', 'p1', 'unplanned']},
        spread_domains={'p': frozenset('ab')},
    )
    assert list_allowed_hosts(context, hosts=['a1']) == ['a1']


def test_host_without_domain_is_rejected():
    assert 'rack' not in TOPOLOGY.get_location('no-rack')
    context = build_move_context(
        RACK_ANTI_AFFINITY, {'server': 'a1', 'p1': 'a2'}
    )
    assert list_allowed_hosts(context, hosts=['no-rack', 'b1']) == ['b1']


@pytest.mark.parametrize(
    ('source', 'expected_hosts'), [('a1', ['a1', 'b1']), ('c1', HOSTS)]
)
def test_require_restricts_only_server_on_matching_host(
    source, expected_hosts
):
    context = build_move_context(
        {'type': 'require', 'specs': {'gpu': 'a100'}},
        {'server': source},
        matching_hosts={'p': frozenset(['a1', 'b1'])},
    )
    assert list_allowed_hosts(context) == expected_hosts
    assert list_allowed_hosts(context, filter_improving_hosts) == ['a1', 'b1']
