"""Pinned domains in moves, repair, drain, updates and the queue."""

import dataclasses
import types

import pytest

from heat_sched_plugins import planning
from heat_sched_plugins.conductor.policy_tolerances import get_tolerances
from heat_sched_plugins.db.models import Plan
from heat_sched_plugins.db.queue_records import JobRecord
from heat_sched_plugins.db.serialization import PlanDocument, dump_member
from heat_sched_plugins.filters.move_check import policy_filters, soft_policies
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.problem import Status
from heat_sched_plugins.operations.migration import planner
from heat_sched_plugins.planning import matching
from heat_sched_plugins.planning.scaling import scale_in
from tests.fixtures.model_builders import (
    build_host,
    build_policy,
    build_request,
    build_server,
)
from tests.unit.filters.builders import (
    HOSTS,
    build_assignment,
    build_move_context,
    get_racks,
    list_allowed_hosts,
)
from tests.unit.operations.test_migration_planner import (
    TIME_LIMIT,
    build_migration_problem,
)

RACK_PIN = {'type': 'pin', 'level': 'rack'}
PINNED_TO_A = {'server': {'rack': {'rack': 'a'}}}
POLICY = build_policy('pin', level='rack')
#: The name r1 is in two zones. The planner prefers the larger hosts.
CLOUD_HOSTS = (
    build_host('pinned-0', 2, rack='r1'),
    build_host('pinned-1', 2, rack='r1'),
    build_host('other-rack', rack='r2'),
    build_host('other-zone', rack='r1', zone='az2'),
)
CLOUD = Cloud(CLOUD_HOSTS, ('zone', 'rack'))


def build_pinned_server(path, vcpus=1, **fields):
    pinned_domains = {'rack': {'zone': 'az1', 'rack': 'r1'}}
    return build_server(path, vcpus, pinned_domains=pinned_domains, **fields)


@pytest.mark.parametrize(
    ('source', 'expected_racks'), [('a1', 'a'), ('b1', 'abcd')]
)
def test_filter_allows_other_racks_only_for_displaced_server(
    source, expected_racks
):
    context = build_move_context(
        RACK_PIN, {'server': source}, pinned_domains=PINNED_TO_A
    )
    preferred = list_allowed_hosts(
        context, policy_filters.filter_improving_hosts
    )
    assert get_racks(list_allowed_hosts(context)) == expected_racks
    assert get_racks(preferred) == 'a'


def test_filter_keeps_server_without_stored_domain_in_its_rack():
    context = build_move_context(RACK_PIN, {'server': 'b1'})
    assert get_racks(list_allowed_hosts(context)) == 'b'


def test_soft_pin_sorts_pinned_rack_first():
    context = build_move_context(
        RACK_PIN | {'soft': True},
        {'server': 'b1', 'peer': 'c1'},
        pinned_domains=PINNED_TO_A,
    )
    hosts = [types.SimpleNamespace(host=h, nodename=h) for h in HOSTS[::-1]]
    result = soft_policies.sort_by_soft_cost(context, hosts, {})
    assert result == hosts[-3:] + hosts[:-3]


@pytest.mark.parametrize('backend', ['joint', 'zones'])
def test_replacement_is_planned_in_pinned_zone(backend):
    server = build_server(
        's',
        previous_host='other-rack',
        pinned_domains={'zone': {'zone': 'az2'}},
    )
    request = build_request([server], build_policy('pin', level='zone'))
    result = planning.plan(request, CLOUD, backend=backend).result
    assert result.placements == {'s': 'other-zone'}


def test_full_pinned_rack_is_rejected_despite_repeated_name():
    request = build_request([build_pinned_server('s', 4)], POLICY)
    result = planning.plan(request, CLOUD).result
    assert (result.status, result.conflict) == (Status.INFEASIBLE, ('rule',))
    assert 'soft: true on rule' in result.reason


def test_repair_returns_displaced_server_to_pinned_rack():
    servers = [
        build_pinned_server('displaced', 2, host='other-zone'),
        build_pinned_server('peer', 2, host='pinned-0'),
    ]
    problem = build_migration_problem(CLOUD_HOSTS, servers, POLICY)
    plan = planner.plan_repair(problem, TIME_LIMIT)
    assert plan.destinations == {'displaced': 'pinned-1'}


def test_drain_does_not_displace_server_under_violated_policy():
    drained = dataclasses.replace(
        CLOUD_HOSTS[0], unavailable_reason='disabled'
    )
    servers = [
        build_pinned_server('displaced', host='other-rack'),
        build_pinned_server('drained', host='pinned-0'),
    ]
    problem = build_migration_problem(
        [drained, *CLOUD_HOSTS[2:]], servers, POLICY
    )
    plan = planner.plan_drain(problem, ['pinned-0'], TIME_LIMIT)
    assert plan.blockers and not plan.destinations


def test_scale_in_removes_displaced_member():
    placements = {'a': 'pinned-0', 'b': 'other-zone', 'c': 'pinned-1'}
    servers = [build_pinned_server(p, host=h) for p, h in placements.items()]
    problem = matching.build_problem(build_request(servers, POLICY), CLOUD)
    assert scale_in.select_removals(problem, placements, [*'abc'], 1) == ['b']


@pytest.mark.parametrize(
    ('replaced_path', 'expected'), [('peer', {'rule': 1}), ('displaced', {})]
)
def test_update_tolerates_only_displaced_members_that_it_keeps(
    replaced_path, expected
):
    hosts = {'displaced': 'other-rack', 'peer': 'pinned-0'}
    request = build_request(
        [
            build_pinned_server(p, host=None if p == replaced_path else host)
            for p, host in hosts.items()
        ],
        POLICY,
    )
    document = PlanDocument(
        request.groups,
        request.policies,
        pinned_domains={
            p: member.pinned_domains for p, member in request.members.items()
        },
    )
    plan = Plan(root_stack_id='s', project_id='p', document=document.to_dict())
    assignments = [
        build_assignment(path, member=dump_member(member))
        for path, member in request.members.items()
    ]
    problem = matching.build_problem(request, CLOUD)
    assert get_tolerances(plan, assignments, hosts, problem) == expected


def test_queued_job_keeps_pinned_domains():
    request = build_request([build_pinned_server('s')], POLICY)
    record = JobRecord(
        request=request,
        shelved_paths=[],
        lease_paths=[],
        lifetime=None,
        preemptible=False,
        may_preempt=False,
        is_queued=True,
    )
    entry = types.SimpleNamespace(job=record.to_dict(), project_id=None)
    assert JobRecord.from_entry(entry).request == request
