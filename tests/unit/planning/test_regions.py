"""The search for regions, against regions of a known capacity."""

import collections
import itertools
import random

import pytest

from heat_sched_plugins.exception import SchedulingFailed
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.request import Group
from heat_sched_plugins.planning import regions


def build_request(fixed_regions, preferred_regions=None, **properties):
    policy = policies.parse_policy('p', 'g', properties | {'level': 'region'})
    groups = {'g': Group('g', tuple(fixed_regions))}
    return regions.build_request(
        groups, [policy], fixed_regions, preferred_regions
    )


def assign_regions(request, sizes, capacities):
    """Run the search; a capacity of None makes the region unavailable."""

    def dry_run(region, paths):
        if capacities[region] is None:
            raise regions.RegionUnavailable(f'{region} is down')
        is_full = sum(map(sizes.get, paths)) > capacities[region]
        return 'it is full' if is_full else None

    search = regions.RegionSearch(request, list(capacities))
    return search.assign_regions(sizes, dry_run)


@pytest.mark.parametrize('seed', range(20))
def test_search_agrees_with_exhaustive_enumeration(seed):
    generator = random.Random(seed)
    sizes = {path: generator.randint(1, 3) for path in 'abcd'}
    capacities = {name: generator.randint(0, 6) for name in 'XYZ'}
    properties = generator.choice(
        [
            {'type': 'affinity', 'max_domains': 2},
            {'type': 'anti-affinity', 'max_per_domain': 2},
            {'type': 'spread'},
        ]
    )

    def is_valid(assignment):
        used = collections.Counter()
        for path, region in assignment.items():
            used[region] += sizes[path]
        return (
            all(used[r] <= capacities[r] for r in used)
            and not (
                regions.assess_regions(
                    build_request(assignment, **properties), capacities
                ).shortfalls['p']
            )
        )

    request = build_request(dict.fromkeys(sizes), **properties)
    if any(
        is_valid(dict(zip(sizes, candidate, strict=True)))
        for candidate in itertools.product(capacities, repeat=len(sizes))
    ):
        assert is_valid(assign_regions(request, sizes, capacities))
    else:
        with pytest.raises(SchedulingFailed):
            assign_regions(request, sizes, capacities)


@pytest.mark.parametrize('size_step', [0, 1], ids=['equal', 'distinct'])
def test_many_members_avoid_a_small_region(size_step):
    sizes = {f's{index}': 100 + index * size_step for index in range(12)}
    request = build_request(
        dict.fromkeys(sizes), type='affinity', max_domains=2
    )
    assignment = assign_regions(request, sizes, {'X': 150, 'Y': 5000})
    assert list(assignment.values()).count('X') <= 1


def test_spread_counts_a_full_region_but_not_an_unavailable_one():
    sizes = {'a': 1, 'b': 1}
    request = build_request(dict.fromkeys(sizes), type='spread')
    assignment = assign_regions(request, sizes, {'X': 9, 'Y': None})
    assert assignment == {'a': 'X', 'b': 'X'}
    with pytest.raises(SchedulingFailed, match='Y rejects'):
        assign_regions(request, sizes, {'X': 9, 'Y': 0})


def test_named_member_counts_in_its_region_and_uses_its_capacity():
    sizes = {'named': 2, 'a': 1}
    fixed_regions = {'named': 'Y', 'a': None}
    apart = build_request(fixed_regions, type='anti-affinity')
    assert assign_regions(apart, sizes, {'X': 1, 'Y': None})['a'] == 'X'
    together = build_request(fixed_regions, type='affinity')
    assert assign_regions(together, sizes, {'X': 9, 'Y': 3})['a'] == 'Y'
    for capacity in (1, 2):
        with pytest.raises(SchedulingFailed, match='Y rejects named'):
            assign_regions(together, sizes, {'X': 9, 'Y': capacity})


@pytest.mark.parametrize('region', 'XY')
def test_planned_region_is_kept(region):
    request = build_request({'a': None}, {'a': region}, type='affinity')
    assert assign_regions(request, {'a': 1}, {'X': 1, 'Y': 1}) == {'a': region}


def test_search_stops_at_the_dry_run_limit(monkeypatch):
    monkeypatch.setattr(regions, 'MAX_DRY_RUNS', 1)
    request = build_request({'a': None, 'b': None}, type='spread')
    with pytest.raises(SchedulingFailed, match='1 dry runs'):
        assign_regions(request, {'a': 1, 'b': 1}, {'X': 1, 'Y': 1})
