"""Run Nova's filter on SQLite databases, and print the results as JSON.

Nova's databases have no migration records here, so only the move destinations
in the heat-sched database keep concurrent moves apart.
"""

# ruff: noqa: E402
# Nova must select its concurrency backend before anything else is imported.

from nova import monkey_patch

monkey_patch.patch(backend='threading')

from tests.unit.filters.import_recorder import record_imports

IMPORTS = record_imports('nova')

import json
import sys
import threading
import types
from concurrent import futures
from unittest import mock

from nova import context, objects
from nova.scheduler import manager, request_filter, utils, weights

from benchmarks.scheduler_filter import SchedulerEnvironment
from heat_sched_plugins import exception
from heat_sched_plugins.db import (
    assignment_store,
    engine,
    move_store,
    plan_store,
)
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.db.move_store import ExclusiveDomainInfo
from heat_sched_plugins.filters import (
    domain_replica,
    finished_moves,
    host_selection,
    nova_db,
    nova_scheduler_hooks,
)
from heat_sched_plugins.filters.nova import PlacementTicketFilter
from heat_sched_plugins.filters.publisher import Publisher
from heat_sched_plugins.filters.state_cache import FilterStateCache
from heat_sched_plugins.model import group_ids

ANTI_AFFINITY = {'type': 'anti-affinity'}
EXCLUSIVE = {'type': 'exclusive'}
MIGRATING = {'task_state': 'migrating'}


def filter_hosts(environment, spec, host_indexes, barrier=None):
    """Return the names of the hosts that pass a new filter instance."""
    ticket_filter = PlacementTicketFilter()
    hosts = [environment.hosts[index] for index in host_indexes]
    if barrier:
        barrier.wait()
    return [host.host for host in ticket_filter.filter_all(hosts, spec)]


def move_concurrently(environment, assignments, host_indexes):
    """Schedule moves at once, each as in its own scheduler worker."""
    barrier = threading.Barrier(len(assignments))

    def move_server(assignment):
        spec = environment.build_request_spec(assignment, is_move=True)
        return filter_hosts(environment, spec, host_indexes, barrier)

    with futures.ThreadPoolExecutor(len(assignments)) as pool:
        return sorted(pool.map(move_server, assignments))


def run_concurrent_moves(environment):
    group = environment.add_stack(
        [*range(240, 248)], ANTI_AFFINITY, **MIGRATING
    )
    exclusive_servers = [
        environment.add_stack([index], EXCLUSIVE, **MIGRATING)[0]
        for index in range(4)
    ]
    return {
        'anti-affinity': move_concurrently(environment, group, [298, 299]),
        'exclusive': move_concurrently(
            environment, exclusive_servers, [10, 11]
        ),
        'non-member': filter_hosts(
            environment, environment.build_request_spec(), [0, 10, 12]
        ),
    }


def run_shared_moves(environment):
    """Four stacks, each with one member of the first stack's group."""
    (owner,) = environment.add_stack([230], ANTI_AFFINITY, **MIGRATING)
    plan = plan_store.get_plan(owner.root_stack_id)
    plan.document['shared_groups'] = ['g']
    plan_store.save_plan([], plan)
    group_id = group_ids.build_group_id(owner.root_stack_id, 'g')

    def add_member(index, **options):
        (member,) = environment.add_stack([index], **options)
        plan = plan_store.get_plan(member.root_stack_id)
        plan.document['groups'] = {group_id: [member.path]}
        plan_store.save_plan([], plan)
        return member

    members = [add_member(index, **MIGRATING) for index in (231, 232, 233)]
    moves = move_concurrently(environment, [owner, *members], [234, 235])
    booting = add_member(231, state=AssignmentState.ACQUIRED)
    # The old server of a replaced member is on host 236.
    replaced, successor = add_member(236), add_member(237)
    plan_store.purge_stack(successor.root_stack_id)
    replaced.superseded, successor.root_stack_id = True, replaced.root_stack_id
    engine.replace_rows(replaced, successor)
    spec = environment.build_request_spec(add_member(238), is_move=True)
    return {
        'shared replacement': filter_hosts(environment, spec, [236, 237]),
        'shared boot': filter_hosts(
            environment, environment.build_request_spec(booting), [231]
        ),
        'shared moves': moves,
    }


def run_finished_moves(environment):
    """Nova shows no task for these servers, so their moves have ended."""
    group = environment.add_stack([250, 251], ANTI_AFFINITY)

    def list_destinations():
        return sorted(
            row.move_destination['host']
            for row in assignment_store.list_moving_assignments()
            if row.root_stack_id == group[0].root_stack_id
        )

    results = {
        'finished moves': [
            move_concurrently(environment, [assignment], [299])[0]
            for assignment in group
        ],
        'recorded destinations': list_destinations(),
    }
    finished_moves.record_finished_moves()
    return results | {'remaining destinations': list_destinations()}


def run_move_during_commit(environment):
    """Commit an anti-affinity between the filter's read and its decision."""
    assignment, _peer = environment.add_stack(
        [260, 261], {'type': 'affinity', 'level': 'zone'}, **MIGRATING
    )
    plan = plan_store.get_plan(assignment.root_stack_id)
    plan.document['policies']['p1'] = {
        'group': 'g',
        'level': 'host',
        **ANTI_AFFINITY,
    }

    def rank_hosts(hosts):
        plan_store.save_plan([], plan)
        return hosts

    selected = host_selection.filter_hosts_for_move(
        assignment.physical_id,
        assignment.root_stack_id,
        environment.hosts[261:263],
        [],
        rank_hosts,
        mock.Mock(),
    )
    return {'concurrent commit': [host.host for host in selected]}


def run_boots(environment):
    (assignment,) = environment.add_stack(
        [270], ANTI_AFFINITY, state=AssignmentState.ACQUIRED
    )
    spec = environment.build_request_spec(assignment)
    results = {'valid ticket': filter_hosts(environment, spec, [270, 271])}
    spec.instance_uuid = environment.build_request_spec().instance_uuid
    results['reused ticket'] = filter_hosts(environment, spec, [270, 271])
    spec.scheduler_hints['_nova_check_type'] = ['rebuild']
    spec.force_hosts = None
    results['forged rebuild'] = filter_hosts(environment, spec, [271])
    spec.force_hosts = ['host-271']
    results['rebuild'] = filter_hosts(environment, spec, [271])
    return results


def sort_hosts(environment, assignment, host_indexes):
    """Return the hosts of a move, in the order in which Nova tries them."""
    ticket_filter = PlacementTicketFilter()
    host_manager = types.SimpleNamespace(
        get_filtered_hosts=lambda hosts, spec, _index: list(
            ticket_filter.filter_all(hosts, spec)
        ),
        get_weighed_hosts=lambda hosts, _spec: [
            weights.WeighedHost(host, 0) for host in reversed(hosts)
        ],
    )
    hosts = manager.SchedulerManager._get_sorted_hosts(
        types.SimpleNamespace(host_manager=host_manager),
        environment.build_request_spec(assignment, is_move=True),
        [environment.hosts[index] for index in host_indexes],
        0,
    )
    return [int(host.host.removeprefix('host-')) for host in hosts]


def run_soft_moves(environment):
    """Nova's weighers prefer the higher index. A rack has 20 hosts."""
    soft_affinity = {'type': 'affinity', 'level': 'rack', 'soft': True}
    soft, _peer = environment.add_stack([280, 241], soft_affinity)
    mixed, _peer = environment.add_stack(
        [280, 243], soft_affinity, ANTI_AFFINITY
    )
    indexes = [242, 243, 290]
    results = {
        'soft': sort_hosts(environment, soft, indexes),
        'soft and hard': sort_hosts(environment, mixed, indexes),
    }
    with mock.patch.object(
        move_store,
        'begin_move_transaction',
        side_effect=exception.ServiceUnavailable,
    ):
        results['soft in outage'] = sort_hosts(environment, soft, indexes)
    group = environment.add_stack(
        [285, 285], ANTI_AFFINITY | {'soft': True}, **MIGRATING
    )
    results['soft evacuations'] = [
        sort_hosts(environment, assignment, [291, 292]) for assignment in group
    ]
    return results


def run_candidate_queries(environment):
    (member,) = environment.add_stack([275], ANTI_AFFINITY)
    PlacementTicketFilter()._state_cache.refresh_state()
    other_uuid = environment.build_request_spec().instance_uuid

    def build_query(assignment, hints=None):
        spec = environment.build_request_spec(assignment, is_move=True)
        spec.flavor = objects.Flavor(
            vcpus=1, memory_mb=1, root_gb=0, ephemeral_gb=0, swap=0
        )
        if hints is not None:
            spec.scheduler_hints = hints
        prefilter = request_filter.ALL_REQUEST_FILTERS[-1]
        assert prefilter is nova_scheduler_hooks.remove_candidate_limit
        prefilter(context.get_admin_context(), spec)
        query = utils.resources_from_request_spec(None, spec, None)
        return {
            'is_limited': 'limit=' in query.to_querystring(),
            'different_host': spec.get_scheduler_hint('different_host'),
        }

    return {
        'other uuid': other_uuid,
        'non-member query': build_query(None),
        'member query': build_query(member),
        'ticketless query': build_query(member, {}),
        'hinted query': build_query(member, {'different_host': [other_uuid]}),
    }


def run_replica_updates():
    loaded = []
    for racks in (['r1', 'r2'], ['r2', 'r3'], []):
        domain_replica.store_domains(
            [ExclusiveDomainInfo('stack', 'p', 'rack', rack) for rack in racks]
        )
        loaded.append(
            sorted(
                f'{row.level} {row.domain}'
                for row in domain_replica.load_domains()
            )
        )
    aggregate = nova_db.get_aggregate(domain_replica.REPLICA_AGGREGATE_NAME)
    return {'replica': loaded, 'empty replica': aggregate}


def main(directory):
    environment = SchedulerEnvironment(directory, 300)
    # The background thread would race with the last scenarios' own writes.
    with (
        mock.patch.object(FilterStateCache, 'start_refresh_thread'),
        mock.patch.object(Publisher, 'start'),
    ):
        results = {
            'imports': IMPORTS,
            **run_concurrent_moves(environment),
            **run_move_during_commit(environment),
            **run_boots(environment),
            **run_shared_moves(environment),
            **run_finished_moves(environment),
            **run_replica_updates(),
            **run_soft_moves(environment),
            **run_candidate_queries(environment),
        }
    print(json.dumps(results))


if __name__ == '__main__':
    main(sys.argv[1])
