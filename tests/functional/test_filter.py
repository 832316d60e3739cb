"""The scheduler filters: policies on moves, exclusive domains and tickets.

Nova's weighers prefer the largest host, so in each test that host violates
the policy.
"""

import uuid
from concurrent import futures

import pytest
import sqlalchemy as sa

from heat_sched_plugins.db import TICKET_HINT, models
from tests.fixtures import hot, polling
from tests.fixtures.faults import break_database
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_server,
    build_servers,
    build_template,
)
from tests.fixtures.moves import (
    LARGE,
    MEDIUM,
    SMALL,
    create_on_hosts,
    get_assignment,
    is_move_rejected,
)


def get_server_ids_by_host(stack):
    return {
        location.host: location.id
        for location in stack.get_locations().values()
    }


def shelve_server(cloud, server_id):
    assert cloud.run_server_action(server_id, 'shelve').host is None


def wait_for_planned_host(database):
    def list_planned_assignments():
        rows = database.list_rows(models.Assignment)
        return [
            row for row in rows if row.state is models.AssignmentState.PLANNED
        ]

    (assignment,) = polling.wait_until(list_planned_assignments, 'the plan')
    return assignment.host


def get_flavor_id(cloud, name):
    flavors = cloud.admin.nova('GET', '/flavors')['flavors']
    return next(flavor['id'] for flavor in flavors if flavor['name'] == name)


def test_each_move_operation_enforces_rack_anti_affinity(cloud):
    stack, (peer, first, violating_host, second) = create_on_hosts(
        cloud,
        hot.build_group_template(2, level='rack'),
        [LARGE | {'rack': 'r1'}, SMALL | {'rack': 'r2', 'vcpus': 2}],
        [LARGE | {'rack': 'r1'}, SMALL | {'rack': 'r3'}],
    )
    server_id = get_server_ids_by_host(stack)[first]
    assert is_move_rejected(cloud, server_id, host=violating_host)
    assert cloud.migrate_server(server_id).host == second
    cloud.disable_host(second)
    assert cloud.migrate_server(server_id, live=False).host == first
    cloud.enable_host(second)
    larger = {'flavorRef': get_flavor_id(cloud, 'c4')}
    assert cloud.run_server_action(server_id, 'resize', larger).host == second
    smaller = {'flavorRef': get_flavor_id(cloud, 'c1')}
    assert cloud.run_server_action(server_id, 'resize', smaller).host == second
    assert cloud.evacuate_server(server_id).host == first
    shelve_server(cloud, server_id)
    assert cloud.run_server_action(server_id, 'unshelve').host == first
    assert sorted(stack.get_hosts().values()) == [peer, first]


def test_move_of_nested_group_uses_current_aggregates(cloud):
    racks = [SMALL | {'rack': rack} for rack in ('r1', 'r1', 'r2')]
    template = build_template(
        g=build_group(),
        apart=build_policy('g', 'anti-affinity', level='rack'),
        pair=build_group(parent_group='g'),
        close=build_policy('pair', 'affinity', level='rack'),
        not_too_close=build_policy('pair', 'anti-affinity'),
        lone=build_server('g'),
        **build_servers(2, 'pair'),
    )
    spare_specs = [LARGE | {'rack': 'r3'}, MEDIUM | {'rack': 'r1'}]
    stack, (*_, far, near) = create_on_hosts(
        cloud, template, racks, spare_specs
    )
    locations = stack.get_locations()
    assert cloud.migrate_server(locations['s0'].id).host == near
    assert is_move_rejected(
        cloud, locations['lone'].id, host=locations['s0'].host
    )

    cloud.configure_hosts([*racks, LARGE | {'rack': 'r1'}, spare_specs[1]])
    assert is_move_rejected(cloud, locations['lone'].id)
    assert cloud.migrate_server(locations['s1'].id).host == far


def test_affinity_group_leaves_disabled_host_together(cloud):
    # The weighers prefer a host with capacity for only one of the three.
    stack, (source, _, destination) = create_on_hosts(
        cloud,
        hot.build_group_template(3, 'affinity', {'flavor': 'c4'}),
        [MEDIUM],
        [LARGE | {'vcpus': 6}, MEDIUM | {'vcpus': 12}],
    )
    first, *rest = (location.id for location in stack.get_locations().values())
    assert is_move_rejected(cloud, first)
    cloud.disable_host(source)
    assert cloud.migrate_server(first).host == destination
    with futures.ThreadPoolExecutor() as pool:
        list(pool.map(cloud.migrate_server, rest))
    assert set(stack.get_hosts().values()) == {destination}


def test_concurrent_moves_to_one_host_admit_one(cloud):
    stack, (*_, spare) = create_on_hosts(
        cloud, hot.build_group_template(2), [SMALL, SMALL], [LARGE]
    )
    server_ids = list(get_server_ids_by_host(stack).values())
    with futures.ThreadPoolExecutor() as pool:
        moved = pool.map(
            lambda server_id: cloud.migrate_server(server_id, host=spare),
            server_ids,
        )
        assert [location.host for location in moved].count(spare) == 1


def test_unconfirmed_move_and_shelved_server_keep_hosts(cloud, database):
    stack, (first, second, spare) = create_on_hosts(
        cloud, hot.build_group_template(2), [SMALL, SMALL], [LARGE]
    )
    server_id, other = (
        get_server_ids_by_host(stack)[host] for host in (first, second)
    )
    cloud.migrate_server(server_id, live=False, host=spare, wait=False)
    polling.wait_until(
        lambda: cloud.get_location(server_id).status == 'VERIFY_RESIZE',
        'the move',
    )
    assert is_move_rejected(cloud, other)
    cloud.wait_for_server(server_id)
    polling.wait_until(
        lambda: get_assignment(database, server_id).host == spare,
        'the assignment to change host',
    )
    shelve_server(cloud, server_id)
    assert cloud.migrate_server(other).host == first
    assert cloud.run_server_action(server_id, 'unshelve').host == spare


def test_evacuation_keeps_destination_until_complete(cloud):
    def set_host_and_status(host, status):
        for change, value in (
            ('instances SET host = :value WHERE uuid = :id', host),
            (
                'migrations SET status = :value WHERE instance_uuid = :id',
                status,
            ),
        ):
            text = sa.text(f'UPDATE {change}')
            cloud.execute_sql(
                'nova', text.bindparams(id=server_id, value=value)
            )

    stack, (first, second, spare) = create_on_hosts(
        cloud, hot.build_group_template(2), [SMALL, SMALL], [LARGE]
    )
    server_id, peer = (
        get_server_ids_by_host(stack)[host] for host in (first, second)
    )
    assert cloud.evacuate_server(server_id).host == spare
    # Nova's state between the guest's start and the update of its host.
    set_host_and_status(first, 'pre-migrating')
    is_rejected = is_move_rejected(cloud, peer)
    set_host_and_status(spare, 'done')
    assert is_rejected


def test_move_to_host_of_planned_peer_is_rejected(cloud, database):
    first, second = cloud.configure_hosts([SMALL, SMALL])
    template = build_template(
        g=build_group(),
        p=build_policy('g', 'anti-affinity'),
        early=build_server('g'),
        late=build_server('g') | {'depends_on': 'early'},
    )
    stack = cloud.create_stack(
        template, environment=hot.build_hook_environment('late'), wait=False
    )
    # Heat fails the create of a server that it sees migrating.
    hot.wait_for_hooks(stack, 'late')
    early = stack.get_locations()['early']
    assert {early.host, wait_for_planned_host(database)} == {first, second}
    assert is_move_rejected(cloud, early.id)
    hot.clear_hooks(stack, 'late')
    stack.wait_for_action('CREATE_COMPLETE')
    assert cloud.count_boots() == 2


def test_forced_move_to_planned_host_causes_replan(cloud, database):
    def build_version(count):
        template = hot.build_group_template(count)
        template['resources'][f's{count - 1}']['depends_on'] = 'gate'
        template['resources']['gate'] = hot.build_resource(
            'OS::Heat::None', n=count
        )
        return template

    stack, (first, *_) = create_on_hosts(
        cloud, build_version(1), [SMALL], [LARGE, SMALL]
    )
    environment = hot.build_hook_environment('gate', hook='pre-update')
    stack.update(build_version(2), environment=environment, wait=False)
    planned, peer = (
        wait_for_planned_host(database),
        get_server_ids_by_host(stack)[first],
    )
    assert cloud.migrate_server(peer, host=planned, force=True).host == planned
    hot.clear_hooks(stack, 'gate', hook='pre-update')
    stack.wait_for_action('UPDATE_COMPLETE')
    assert len(set(stack.get_hosts().values())) == 2


def test_move_enforces_spread_require_and_volume_policies(cloud):
    gpu = {'metadata': {'gpu': 'a100'}}
    rack_1, rack_2 = gpu | {'rack': 'r1'}, gpu | {'rack': 'r2'}
    hosts = [
        rack_1 | SMALL,
        rack_2 | SMALL,
        rack_1 | MEDIUM,
        rack_2,
        {'rack': 'r1'},
    ]
    names = cloud.configure_hosts(hosts, backends=[0])
    template = build_template(
        g=build_group(),
        even=build_policy('g', 'spread', level='rack'),
        fit=build_policy('g', 'require', specs={'gpu': 'a100'}),
        copies=build_group('s0', 'v'),
        apart=build_policy('copies', 'anti-affinity', level='rack'),
        v=hot.build_volume(),
        **build_servers(2),
    )
    locations = cloud.create_stack(template).get_locations()
    for path, pair in (('s1', names[0:3:2]), ('s0', names[1:4:2])):
        (other,) = set(pair) - {locations[path].host}
        assert cloud.migrate_server(locations[path].id).host == other


def test_move_that_overloads_link_is_rejected(cloud):
    # Of all racks, only r4 has a link with a limit: 40,000 Mbit/s.
    stack, (_, _, beyond_limit, free) = create_on_hosts(
        cloud,
        hot.build_group_template(3, 'traffic', bandwidth=30_000),
        [SMALL | {'rack': 'r1'}] * 2,
        [LARGE | {'rack': 'r4'}, MEDIUM | {'rack': 'r2'}],
    )
    server_id = stack.get_locations()['s0'].id
    assert is_move_rejected(cloud, server_id, host=beyond_limit)
    assert cloud.migrate_server(server_id).host == free


def test_exclusive_boot_avoids_forced_non_member(cloud, database):
    cloud.configure_hosts([LARGE, LARGE])
    template = hot.build_group_template(1, 'exclusive')
    template['resources']['gate'] = hot.build_resource('OS::Heat::None')
    template['resources']['s0']['depends_on'] = 'gate'
    environment = hot.build_hook_environment('gate')
    stack = cloud.create_stack(
        template, user='admin', environment=environment, wait=False
    )
    planned = wait_for_planned_host(database)
    non_member = cloud.boot_server(
        user='admin', availability_zone=f'az1:{planned}'
    )
    assert non_member.host == planned
    hot.clear_hooks(stack, 'gate')
    stack.wait_for_action('CREATE_COMPLETE')
    assert stack.get_hosts()['s0'] != planned


def test_exclusive_domain_follows_moved_member(cloud, database):
    stack, (first, same_rack_host, shared, _, empty) = create_on_hosts(
        cloud,
        hot.build_group_template(1, 'exclusive', level='rack'),
        [LARGE | {'rack': 'r1'}],
        [
            LARGE | {'rack': 'r1'},
            MEDIUM | {'rack': 'r2', 'ram': 65536},
            MEDIUM | {'rack': 'r2'},
            SMALL | {'rack': 'r3'},
        ],
        user='admin',
    )
    member = get_server_ids_by_host(stack)[first]
    non_member = cloud.boot_server(user=hot.OTHER_USER)
    assert non_member.host == shared
    assert is_move_rejected(cloud, non_member.id, host=same_rack_host)

    cloud.disable_host(same_rack_host)
    assert cloud.migrate_server(member).host == empty
    assert is_move_rejected(cloud, non_member.id, host=empty)
    polling.wait_until(
        lambda: len(database.list_rows(models.ExclusiveDomainRecord)) == 1,
        'the old exclusive domain to be deleted',
    )
    assert cloud.migrate_server(non_member.id).host == first


def test_membership_changes_apply_during_database_outage(cloud):
    def build_version(*members):
        return build_template(
            g=build_group(*members),
            p=build_policy('g', 'anti-affinity'),
            own=build_group('isolated'),
            alone=build_policy('own', 'exclusive'),
            isolated=build_server(flavor='c16'),
            **build_servers(3, None),
        )

    stack, (exclusive_host, *_, spare) = create_on_hosts(
        cloud,
        build_version('s0', 's1'),
        [LARGE, SMALL, SMALL],
        [SMALL],
        'admin',
    )
    locations = stack.get_locations()
    remaining, removed, added = (locations[f's{index}'] for index in range(3))
    assert cloud.migrate_server(added.id, host=spare).host == spare
    stack.update(build_version('s0', 's2'))
    assert is_move_rejected(cloud, added.id, host=remaining.host)
    assert (
        cloud.migrate_server(removed.id, host=remaining.host).host
        == remaining.host
    )

    with break_database(cloud):
        for member in (remaining, added):
            assert is_move_rejected(cloud, member.id, host=removed.host)
        plain = cloud.boot_server()
        assert plain.status == 'ACTIVE'
        assert plain.host != exclusive_host
        assert cloud.migrate_server(plain.id).host not in (
            plain.host,
            exclusive_host,
        )
    assert (
        cloud.migrate_server(added.id, host=removed.host).host == removed.host
    )


def test_rebuild_is_not_filtered(cloud):
    cloud.configure_hosts([{'traits': ['HW_CPU_X86_AVX2']}])
    (member,) = (
        cloud.create_stack(hot.build_group_template(1))
        .get_locations()
        .values()
    )
    (image,) = cloud.admin.glance('GET', '/v2/images?name=avx2')['images']
    with break_database(cloud):
        cloud.run_server_action(
            member.id, 'rebuild', {'imageRef': image['id']}
        )
    response = cloud.admin.nova('GET', f'/servers/{member.id}')['server']
    assert (response['status'], response['image']['id']) == (
        'ACTIVE',
        image['id'],
    )


def create_volume(cloud, hints, user='demo'):
    request = {'volume': {'size': 1}, 'OS-SCH-HNT:scheduler_hints': hints}
    api = cloud.get_api_client(user)
    volume_id = api.cinder('POST', '/volumes', request)['volume']['id']
    polling.wait_until(
        lambda: cloud.get_location(volume_id).status != 'creating', 'a volume'
    )
    return cloud.get_location(volume_id)


def create_server(cloud, hints, user='demo'):
    return cloud.boot_server(user=user, hints=hints)


@pytest.mark.parametrize(
    ('member', 'create_resource'),
    [
        (build_server('g'), create_server),
        (hot.build_volume('g'), create_volume),
    ],
    ids=['nova', 'cinder'],
)
def test_ticket_is_valid_once_for_its_project(
    cloud, database, member, create_resource
):
    def is_ticket_rejected(ticket, user='demo'):
        return (
            create_resource(cloud, {TICKET_HINT: ticket}, user).status.upper()
            == 'ERROR'
        )

    cloud.configure_hosts([LARGE], backends=[0])
    (location,) = (
        cloud.create_stack(build_template(g=build_group(), m=member))
        .get_locations()
        .values()
    )
    ticket = get_assignment(database, location.id).ticket
    assert is_ticket_rejected(str(uuid.uuid4()))
    assert is_ticket_rejected(ticket)

    # The state after Heat acquires the assignment, before scheduling.
    cloud.execute_sql(
        'ledger',
        sa.update(models.Assignment)
        .where(models.Assignment.ticket == ticket)
        .values(state=models.AssignmentState.ACQUIRED, physical_id=None),
    )
    assert is_ticket_rejected(ticket, hot.OTHER_USER)
    with break_database(cloud):
        assert is_ticket_rejected(ticket)
        assert create_resource(cloud, {}).host == location.host
    assert create_resource(cloud, {TICKET_HINT: ticket}).host == location.host
    assert is_ticket_rejected(ticket)
