"""Four bare-metal nodes in two racks, behind one compute service."""

import pytest

from tests.fixtures import hot

pytestmark = [pytest.mark.clouds, pytest.mark.own_sandbox]

RACKS_BY_NODE = {
    'secret-node-1': 'm1',
    'secret-node-2': 'm1',
    'secret-node-3': 'm2',
    'secret-node-4': 'm2',
}


def build_metal_template(count, type_='anti-affinity', **properties):
    return hot.build_group_template(
        count, type_, {'flavor': 'metal'}, **properties
    )


def list_racks(stack):
    return sorted(RACKS_BY_NODE[node] for node in stack.get_hosts().values())


def test_each_node_is_a_host_in_its_own_rack(cloud):
    stack = cloud.create_stack(build_metal_template(1, level='rack'))

    stack.update(build_metal_template(2, level='rack'))
    assert list_racks(stack) == ['m1', 'm2']
    cloud.assert_no_secret(
        stack.assert_update_rejected(build_metal_template(3, level='rack'))
    )

    server = stack.get_locations()['s0']
    cloud.run_server_action(server.id, 'shelve')
    cloud.run_server_action(server.id, 'unshelve')
    assert list_racks(stack) == ['m1', 'm2']

    stack.update(build_metal_template(4, level='host'))
    assert set(stack.get_hosts().values()) == RACKS_BY_NODE.keys()
    assert cloud.count_boots() == 4


def test_exclusive_rack_of_nodes_excludes_non_members(cloud):
    template = build_metal_template(1, 'exclusive', level='rack')
    (rack,) = list_racks(cloud.create_stack(template, user='admin'))

    nodes = [cloud.boot_server('metal').host for _ in range(3)]

    assert set(nodes[:2]) == {
        node for node in RACKS_BY_NODE if RACKS_BY_NODE[node] != rack
    }
    assert nodes[2] is None
