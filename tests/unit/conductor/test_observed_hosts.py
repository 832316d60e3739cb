"""Observations steer a plan, expire, and never cause a rejection."""

import dataclasses
import datetime
import random

import pytest
from oslo_utils import timeutils

from heat_sched_plugins import checker, planning
from heat_sched_plugins.conductor import boot_failures
from heat_sched_plugins.conductor.observed_hosts import ObservedHostSolver
from heat_sched_plugins.db import observation_store
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.host_observation import (
    FAILED_BUILD_TTL,
    OBSERVATION_TTL,
    HostObservation,
)
from heat_sched_plugins.stacks.resource_category import build_group_id
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)

NOW = datetime.datetime(2027, 1, 1)
ANTI_AFFINITY = build_policy('anti-affinity')


def build_cloud(host_count, **fields):
    return Cloud(
        tuple(build_host(f'h{n}', **fields) for n in range(host_count))
    )


def build_servers(count, **fields):
    return [build_server(f's{n}', **fields) for n in range(count)]


def observe_hosts(*hosts, planned_host='barred', zone=None):
    return HostObservation().add_candidates(set(hosts), planned_host, zone)


def solve(request, cloud, observation, **options):
    observations = dict.fromkeys(request.members, observation)
    solver = ObservedHostSolver(observations, **options)
    return solver.solve(request, cloud, planning.plan)


def get_hosts(outcome):
    return sorted(outcome.result.placements.values())


def test_plan_uses_only_observed_hosts():
    request = build_request(build_servers(2), ANTI_AFFINITY)
    outcome = solve(request, build_cloud(8), observe_hosts('h5', 'h7'))
    assert get_hosts(outcome) == ['h5', 'h7']


def test_host_hidden_by_own_placeholder_is_kept():
    members = [
        build_server('failed', avoid_hosts=frozenset(['h0'])),
        build_server('waiting', previous_host='h6'),
    ]
    request = build_request(members, ANTI_AFFINITY)
    outcome = solve(request, build_cloud(8), observe_hosts('h7'))
    assert outcome.result.placements == {'failed': 'h7', 'waiting': 'h6'}


@pytest.mark.parametrize('seed', range(20))
def test_observation_never_changes_feasibility(seed):
    generator = random.Random(seed)
    cloud = build_cloud(4, vcpus=2)
    names = sorted(cloud.by_name)
    observation = observe_hosts(
        *generator.sample(names, generator.randrange(4))
    ).add_failed_builds(generator.sample(names, generator.randrange(3)), NOW)
    policy = build_policy(generator.choice(['affinity', 'anti-affinity']))
    request = build_request(build_servers(generator.randint(1, 5)), policy)

    expected, actual = (
        planning.plan(request, cloud),
        solve(request, cloud, observation),
    )

    assert actual.result.status is expected.result.status
    if actual.assessment:
        checker.validate_plan(expected.problem, actual.result.placements)


@pytest.mark.parametrize('soft', [False, True])
@pytest.mark.parametrize(
    ('planned_host', 'expected_zone_count'), [('h0', 2), ('h2', 1)]
)
def test_only_rejection_narrows_spread(
    soft, planned_host, expected_zone_count
):
    zones = ['az1', 'az1', 'az2']
    cloud = Cloud(
        tuple(build_host(f'h{n}', zone=z) for n, z in enumerate(zones))
    )
    spread = build_policy('spread', level='zone', soft=soft)
    observation = observe_hosts('h0', 'h1', planned_host=planned_host)

    outcome = solve(
        build_request(build_servers(2), spread), cloud, observation
    )

    used_zones = {cloud.by_name[h].domains['zone'] for h in get_hosts(outcome)}
    assert len(used_zones) == expected_zone_count


def test_observation_of_one_zone_excludes_no_host_of_another():
    observation = observe_hosts('h0', zone='az1')
    assert not observation.allows_host(build_host('h1', zone='az1'))
    assert observation.allows_host(build_host('h2', zone='az2'))


def test_rejection_of_observed_host_discards_earlier_hosts():
    observation = observe_hosts('h0').add_candidates({'h1'}, 'h1', None)
    assert observation.allowed_hosts == {'h0', 'h1'}
    observation = observation.add_candidates({'h2'}, 'h0', None)
    assert observation.allowed_hosts == {'h2'}


@pytest.mark.parametrize(
    ('failed_builds', 'has_site_filter', 'is_retried'),
    [(['h0'], False, True), ([], True, True), ([], False, False)],
)
def test_only_host_is_retried_if_failure_may_be_transient(
    failed_builds, has_site_filter, is_retried
):
    request = build_request(build_servers(1, avoid_hosts=frozenset(['h0'])))
    observation = HostObservation().add_failed_builds(failed_builds, NOW)
    outcome = solve(
        request,
        build_cloud(1),
        observation,
        retries_rejected_hosts=has_site_filter,
    )
    assert get_hosts(outcome) == (['h0'] if is_retried else [])


@pytest.mark.parametrize('server_count', [0, 1])
def test_three_servers_escape_twenty_failing_hosts(server_count):
    failing = build_cloud(20).hosts
    healthy = (
        build_host(f'ok{n}', used=4, server_count=server_count)
        for n in range(80)
    )
    cloud = Cloud((*failing, *healthy))
    members = {member.path: member for member in build_servers(3)}
    observation = HostObservation()
    # Heat's default action_retry_limit allows six attempts.
    for _ in range(2 if server_count else 6):
        request = build_request(members.values(), ANTI_AFFINITY)
        placements = solve(request, cloud, observation).result.placements
        failed = [host for host in placements.values() if host.startswith('h')]
        observation = observation.add_failed_builds(failed, NOW)
        for path, host in placements.items():
            members[path] = dataclasses.replace(
                members[path],
                host=None if host in failed else host,
                previous_host=host,
                avoid_hosts=frozenset(observation.failed_builds),
            )
    assert all(member.host for member in members.values())


def test_digest_depends_on_project_and_hints_but_not_on_own_group():
    def compute_digest(project_id='project', **hints):
        return boot_failures.compute_request_digest(
            project_id, 'hash', build_server('s'), hints
        )

    assert compute_digest(group=build_group_id('a', 'g')) == compute_digest()
    assert compute_digest(different_host=['server']) != compute_digest()
    assert compute_digest('other') != compute_digest()


@pytest.mark.usefixtures('migrated_database')
def test_failed_builds_and_observations_expire(monkeypatch):
    def get_observations(elapsed):
        monkeypatch.setattr(timeutils, 'utcnow', lambda: NOW + elapsed)
        return observation_store.get_observations(['digest'])

    observation = observe_hosts('h0', 'h1')
    stored = observation.add_failed_builds(['h1'], NOW)
    monkeypatch.setattr(timeutils, 'utcnow', lambda: NOW)
    observation_store.update_observation('digest', lambda _: stored)

    assert get_observations(datetime.timedelta()) == {'digest': stored}
    assert get_observations(FAILED_BUILD_TTL) == {'digest': observation}
    assert get_observations(OBSERVATION_TTL) == {}
    observation_store.update_observation('digest', lambda current: current)
    assert get_observations(OBSERVATION_TTL) == {'digest': HostObservation()}
