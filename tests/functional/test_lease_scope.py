"""Expiry and preemption affect only the servers that a lease covers."""

import random

import pytest

from heat_sched_plugins.sandbox.state import MEMBER_USERS
from tests.fixtures import hot, leases

pytestmark = pytest.mark.leases

SERVER_NAMES = ('a', 'b', 'c')
LEASE_PROPERTIES = [
    None,
    {'wait': 60},
    {'lifetime': 'long', 'on_release': 'delete'},
    {'lifetime': 1},
    {'lifetime': 1, 'on_release': 'delete'},
    {'preemptible': True},
    {'preemptible': True, 'on_release': 'delete'},
]


def build_random_template(rng, lease_properties):
    """Return a template, and the names of the servers that it releases."""
    leased_names = rng.sample(SERVER_NAMES, rng.randint(1, 2))
    template = hot.build_template(
        outer=hot.build_group('inner', *leased_names[1:]),
        inner=hot.build_group(leased_names[0]),
        everyone=hot.build_group('*'),
        **{name: hot.build_server() for name in SERVER_NAMES},
    )
    if not lease_properties:
        return template, set()
    template['resources']['l'] = hot.build_policy(
        'outer', 'lease', **lease_properties
    )
    is_released = (
        lease_properties.get('preemptible')
        or lease_properties.get('lifetime') == 1
    )
    return template, set(leased_names if is_released else ())


def list_server_actions(cloud, server_id):
    path = f'/servers/{server_id}/os-instance-actions'
    actions = cloud.admin.nova('GET', path)['instanceActions']
    return {action['action'] for action in actions} - {'create'}


def create_waiting_stack(cloud, vcpus):
    flavor = cloud.create_flavor(f'vcpus-{vcpus}', vcpus)
    template = leases.build_leased_template(1, flavor, wait=leases.HOUR)
    return cloud.create_stack(template, wait=False)


def test_release_on_full_cloud_affects_only_leased_servers(cloud):
    rng = random.Random(0)
    stack_count = len(LEASE_PROPERTIES)
    cloud.configure_hosts([{'vcpus': stack_count * len(SERVER_NAMES)}])
    # Each stack starts with a lease on other servers, which an update changes.
    initial_properties = {'preemptible': True, 'lifetime': 'long'}
    stacks = [
        cloud.create_stack(
            build_random_template(rng, initial_properties)[0],
            user=MEMBER_USERS[index % len(MEMBER_USERS)],
        )
        for index in range(stack_count)
    ]
    all_ids, expected_released, expected_deleted = set(), set(), set()
    for stack, properties in zip(
        stacks, rng.sample(LEASE_PROPERTIES, stack_count), strict=True
    ):
        server_ids = stack.get_ids()
        template, released_names = build_random_template(rng, properties)
        stack.update(template)
        all_ids.update(server_ids.values())
        released_ids = {server_ids[name] for name in released_names}
        expected_released |= released_ids
        if properties and 'on_release' in properties:
            expected_deleted |= released_ids

    too_large = create_waiting_stack(cloud, len(expected_released) + 1)
    leases.wait_for_queue_position(too_large, 1)
    too_large.delete()
    fitting = create_waiting_stack(cloud, len(expected_released))
    fitting.wait_for_action('CREATE_COMPLETE')

    actions = {
        server_id: list_server_actions(cloud, server_id)
        for server_id in all_ids
    }
    assert {key for key in all_ids if actions[key]} == expected_released
    assert {
        key for key in all_ids if 'delete' in actions[key]
    } == expected_deleted
