"""``plan`` and the checker agree with brute force on small random cases.

Set HEAT_SCHED_ROUNDS=20, say, to try 20 times as many seeds.
"""

import itertools
import random

import pytest

from heat_sched_plugins import checker, planning
from heat_sched_plugins.model.problem import Preference, Status
from heat_sched_plugins.planning import matching
from tests.fixtures.brute_force import BruteForce
from tests.fixtures.random_cases import (
    FEATURES,
    POLICY_TYPES,
    ROUNDS,
    generate_case,
    sample_features,
)

TYPE_PAIRS = list(itertools.combinations_with_replacement(POLICY_TYPES, 2))


def assert_result_is_optimal(seed, types, features, soft=0.4):
    """Assert that ``plan`` returns an optimal plan or a minimal conflict."""
    request, cloud = generate_case(seed, types, features, soft)
    label = f'generate_case({seed}, {types}, {features}, {soft})'
    reference = BruteForce(request, cloud)

    prefer = list(Preference)[seed % 2]
    result = planning.plan(request, cloud, prefer=prefer).result

    if result.status is Status.PLACED:
        assert reference.is_valid(result.placements), label
        costs = reference.compute_costs(result.placements)
        assert costs == (0, 0) or costs == reference.find_min_costs(), label
        return
    assert result.status is Status.INFEASIBLE, label
    assert reference.find_min_costs() is None, label
    conflict = set(result.conflict)
    assert not reference.is_feasible(conflict), label
    for path in conflict:
        assert reference.is_feasible(conflict - {path}), f'{path} in {label}'
    assert not [h.name for h in cloud.hosts if h.name in result.reason], label


@pytest.mark.parametrize('soft', [0, 1], ids=['hard', 'soft'])
@pytest.mark.parametrize('feature', ['plain', *FEATURES])
@pytest.mark.parametrize('policy_type', POLICY_TYPES)
def test_plan_with_one_policy_is_optimal(policy_type, feature, soft):
    for seed in range(3 * ROUNDS):
        assert_result_is_optimal(seed, (policy_type,), (feature,), soft)


@pytest.mark.parametrize('types', TYPE_PAIRS, ids='+'.join)
def test_plan_with_two_policies_is_optimal(types):
    for seed in range(6 * ROUNDS):
        assert_result_is_optimal(
            seed, types, sample_features(f'{seed}{types}')
        )


@pytest.mark.parametrize('batch', range(10))
def test_plan_with_many_policies_is_optimal(batch):
    for seed in range(batch, 70 * ROUNDS, 10):
        rng = random.Random(seed)
        types = tuple(rng.choices(POLICY_TYPES, k=rng.randint(3, 5)))
        assert_result_is_optimal(seed, types, sample_features(seed))


@pytest.mark.parametrize('other_type', POLICY_TYPES)
def test_plan_with_affinity_on_repeated_rack_names_is_optimal(other_type):
    types = ('affinity', other_type)

    def get_features(seed):
        return (*sample_features(seed), 'repeated_names')

    def is_affected(seed):
        request, cloud = generate_case(seed, types, get_features(seed))
        ambiguous_names = cloud.get_qualifier('rack').ambiguous_names
        return request.policies[0].level == 'rack' and ambiguous_names

    seeds = filter(is_affected, itertools.count())
    for seed in itertools.islice(seeds, 6 * ROUNDS):
        assert_result_is_optimal(seed, types, get_features(seed))


def has_joint_conflict(seed, types, features):
    """Return whether the policies are feasible singly, but not together."""
    reference = BruteForce(*generate_case(seed, types, features, soft=0))
    paths = [policy.path for policy in reference.hard_policies]
    return all(
        reference.is_feasible({path}) for path in paths
    ) and not reference.is_feasible(paths)


@pytest.mark.parametrize('policy_type', POLICY_TYPES)
def test_plan_with_joint_conflict_returns_minimal_conflict(policy_type):
    def build_arguments(seed):
        rng = random.Random(f'{seed}{policy_type}')
        types = (policy_type, *rng.choices(POLICY_TYPES, k=3))
        return seed, types, sample_features(seed)

    candidates = map(build_arguments, itertools.count())
    conflicting = (c for c in candidates if has_joint_conflict(*c))
    for arguments in itertools.islice(conflicting, 4 * ROUNDS):
        assert_result_is_optimal(*arguments, soft=0)


@pytest.mark.parametrize('soft', [0, 1], ids=['hard', 'soft'])
def test_plan_counts_traffic_pair_in_overlapping_members_once(soft):
    assert_result_is_optimal(14, ('traffic',), ('overlapping',), soft)


@pytest.mark.parametrize('seed', range(30 * ROUNDS))
def test_checker_on_random_plans_matches_reference(seed):
    rng = random.Random(seed)
    for features in (FEATURES, sample_features(seed)):
        request, cloud = generate_case(
            seed, (*POLICY_TYPES, *POLICY_TYPES), features
        )
        reference = BruteForce(request, cloud)
        problem = matching.build_problem(request, cloud)
        for _ in range(15):
            plan = {
                path: member.host
                or rng.choice(
                    [h.name for h in cloud.hosts if h.kind is member.kind]
                )
                for path, member in request.members.items()
            }

            assessment = checker.assess(problem, plan)

            expected = {
                policy.path: reference.compute_shortfall(
                    policy, plan, reference.hard_policies
                )
                for policy in request.policies
            }
            assert assessment.shortfalls == expected
            costs = assessment.soft_cost, assessment.traffic_cost
            assert costs == reference.compute_costs(plan)
            violated = {path for path, amount in expected.items() if amount}
            assert set(assessment.details) == violated
            # A violated policy must have at least one described cause.
            details = assessment.details.values()
            assert not any(detail.endswith(': .') for detail in details)
