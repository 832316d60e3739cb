"""The number of copies that fit, compared with brute force."""

import collections
import functools
import random

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.request import Request
from heat_sched_plugins.planning.copies import search
from heat_sched_plugins.planning.matching import validation
from tests.fixtures import random_cases
from tests.fixtures.brute_force import BruteForce
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)


def count_by_brute_force(request, cloud):
    """Return the size of the largest compatible multiset of valid plans."""
    brute_force = BruteForce(request, cloud)
    hosts = cloud.by_name
    footprints = set()
    for plan in brute_force.iter_satisfying_plans(brute_force.hard_policies):
        usage, used_hosts, closed_hosts = collections.Counter(), set(), set()
        for path, host in plan.items():
            member = request.members[path]
            usage[host] += member.size or member.flavor.vcpus
            if member.kind is Kind.SERVER:
                used_hosts.add(host)
        for policy in brute_force.hard_policies:
            if policy.type == 'exclusive':
                domains = {
                    hosts[plan[path]].get_domain(policy.level)
                    for path in request.get_leaves(policy.group)
                    if request.members[path].kind is Kind.SERVER
                }
                closed_hosts |= {
                    name
                    for name, host in hosts.items()
                    if host.get_domain(policy.level) in domains
                }
        amounts = tuple(usage[name] for name in hosts)
        footprints.add((amounts, *map(frozenset, (used_hosts, closed_hosts))))

    @functools.cache
    def count_copies(free, used_hosts, closed_hosts):
        counts = [0]
        for amounts, used, closed in footprints:
            rest = tuple(map(int.__sub__, free, amounts))
            if min(rest) >= 0 and not (
                used & closed_hosts or closed & used_hosts
            ):
                state = rest, used | used_hosts, closed | closed_hosts
                counts.append(1 + count_copies(*state))
        return max(counts)

    free = tuple(next(iter(h.inventory.values())).free for h in cloud.hosts)
    return count_copies(free, frozenset(), frozenset())


@pytest.mark.parametrize('seed', range(30 * random_cases.ROUNDS))
def test_count_equals_brute_force(seed):
    rng = random.Random(seed)
    features = set(random_cases.sample_features(seed)) - {'existing', 'links'}
    types = rng.sample(random_cases.POLICY_TYPES, rng.randint(1, 2))
    request, cloud = random_cases.generate_case(
        seed, types, tuple(sorted(features)), soft=0.1
    )

    answer = search.count_copies(request, cloud, 10)

    expected = count_by_brute_force(request, cloud)
    assert (answer.copy_count, answer.upper_bound) == (expected, expected)
    assert answer.proved


def test_copies_are_packed_jointly():
    """Best fit of one copy at a time gives 2."""
    hosts = [build_host(f'h{i}', n) for i, n in enumerate([3, 1, 1, 1])]
    request = build_request(
        [build_server('a'), build_server('b')], build_policy('anti-affinity')
    )

    answer = search.count_copies(request, Cloud(tuple(hosts)), 10)

    assert answer[:4] == (3, True, 3, ['VCPU'])


@pytest.mark.parametrize(
    ('properties', 'expected_count'),
    [
        ({'type_name': 'anti-affinity', 'level': 'zone'}, 3),
        ({'type_name': 'spread', 'level': 'zone'}, 3),
        ({'type_name': 'affinity'}, 13),
        ({'type_name': 'exclusive'}, 4),
    ],
)
def test_limiting_policy_is_named(properties, expected_count):
    hosts = [build_host(f'h{index}', 9) for index in range(3)]
    hosts.append(build_host('small', 3, zone='az2'))
    request = build_request(
        [build_server('a'), build_server('b')], build_policy(**properties)
    )

    answer = search.count_copies(request, Cloud(tuple(hosts)), 10)

    assert answer[:4] == (expected_count, True, expected_count, ['rule'])


def test_count_at_the_size_limit_is_a_lower_bound(monkeypatch):
    monkeypatch.setattr(validation, 'MAX_MEMBERS', 5)
    request = build_request([build_server('a')])

    answer = search.count_copies(request, Cloud((build_host('h', 16),)), 10)

    assert answer[:3] == (5, False, 16)


def test_empty_stack_is_rejected():
    with pytest.raises(exception.InvalidInput):
        search.count_copies(Request({}), Cloud((build_host('h'),)), 10)


def test_confined_copies_are_counted_in_each_domain():
    """The totals by rack allow 4 copies, but rack r1 fits only one."""
    sizes = {'r0': [7, 3], 'r1': [4, 4, 2]}
    hosts = tuple(
        build_host(f'{rack}-{index}', vcpus, rack=rack)
        for rack in sizes
        for index, vcpus in enumerate(sizes[rack])
    )
    request = build_request(
        [build_server('a', 3), build_server('b', 2)],
        build_policy('affinity', level='rack'),
    )
    cloud = Cloud(hosts, ('zone', 'rack'))

    answer = search.count_copies(request, cloud, 10)

    assert count_by_brute_force(request, cloud) == 3
    assert answer[:4] == (3, True, 3, ['rule'])
