"""Members' moves, where Placement returns one candidate to other requests."""

import pytest

from tests.fixtures import hot, moves

pytestmark = [
    pytest.mark.clouds,
    pytest.mark.own_sandbox,
    pytest.mark.service_conf(nova='[scheduler]\nmax_placement_results = 1\n'),
]

DISABLED = {'unavailable_reason': 'disabled'}


def test_member_without_ticket_is_evacuated_within_its_rack(cloud):
    other_rack, own_rack = {'rack': 'r1'}, {'rack': 'r2'}
    hosts = cloud.configure_hosts(
        [other_rack | DISABLED] * 2 + [own_rack] + [own_rack | DISABLED] * 2
    )
    stack = cloud.create_stack(
        hot.build_template(**hot.build_servers(2, group_name=None))
    )
    server_ids = stack.get_ids()
    stack.update(hot.build_group_template(2, 'affinity', level='rack'))
    assert stack.get_ids() == server_ids
    cloud.configure_hosts([other_rack] * 2 + [own_rack] * 3)
    # After one request, the scheduler has the member in its cache.
    cloud.migrate_server(server_ids['s0'], host=hosts[3])
    # One fixed candidate cannot be the destination of both moves.
    source_host = cloud.migrate_server(server_ids['s0']).host
    assert source_host in (hosts[2], hosts[4])

    location = cloud.evacuate_server(server_ids['s0'])

    assert location.host in set(hosts[2:]) - {source_host}


def test_soft_policy_overrides_weighers_but_never_blocks_move(cloud):
    stack, hosts = moves.create_on_hosts(
        cloud,
        hot.build_group_template(2, level='rack', soft=True),
        [{'rack': 'r1'}, {'rack': 'r2'}],
        [moves.LARGE | {'rack': 'r2'}, moves.SMALL | {'rack': 'r3'}],
    )
    (server_id,) = (
        location.id
        for location in stack.get_locations().values()
        if location.rack == 'r1'
    )
    cloud.disable_host(hosts[0])

    assert cloud.migrate_server(server_id, live=False).host == hosts[3]
    assert cloud.migrate_server(server_id).rack == 'r2'
