"""MoveEvaluator's shared results equal those of separate evaluations."""

import dataclasses
import random

import pytest

from heat_sched_plugins.filters.move_check.evaluator import MoveEvaluator
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.group_view import GroupView

SERVER = '0.0'


def build_random_view(rng):
    """Return a view with nested groups, and leaves that have no domain."""
    direct_members = [
        [f'{member}.{leaf}' for leaf in range(rng.choice([1, 1, 2, 3]))]
        for member in range(rng.randint(1, 7))
    ]
    domains = {
        leaf: rng.choice([*'abcdef', None])
        for leaves in direct_members
        for leaf in leaves
    }
    spread_domains = set(rng.sample('abcdefgh', 3))
    return GroupView(
        direct_members,
        domains,
        spread_domains=spread_domains,
        shared_domains=set(rng.sample('abcdefgh', 2)),
    )


@pytest.mark.parametrize(
    'properties',
    [
        {'type': 'affinity', 'max_domains': 2},
        {'type': 'anti-affinity', 'max_per_domain': 2},
        {'type': 'exclusive'},
        {'type': 'spread', 'min_domains': 3},
        {'type': 'survive', 'keep': 2, 'failures': 2},
    ],
    ids=lambda properties: properties['type'],
)
def test_shortfall_matches_recomputed_shortfall(properties):
    policy = policies.parse_policy('p', 'g', properties)
    rng = random.Random(properties['type'])
    results = set()
    for _ in range(300):
        view = build_random_view(rng)
        evaluator = MoveEvaluator(policy, view, SERVER)
        for domain in [*'abcdefgh', None]:
            moved_view = dataclasses.replace(
                view, domains={**view.domains, SERVER: domain}
            )
            expected = policy.compute_shortfall(moved_view)
            assert evaluator.compute_shortfall(domain) == expected, view
            results.add(expected)
    assert 0 in results and len(results) > 1
