"""Concurrent creates compete for capacity on two engines."""

import itertools
from concurrent import futures

from heat_sched_plugins.sandbox.state import MEMBER_USERS
from tests.fixtures import hot


def test_concurrent_creates_use_capacity_exactly(cloud, database):
    cloud.configure_hosts([{'vcpus': 20}] * 4)
    template = hot.build_group_template(2, server_properties={'flavor': 'c4'})
    users = list(itertools.islice(itertools.cycle(MEMBER_USERS), 20))
    with futures.ThreadPoolExecutor(len(users)) as pool:
        stacks = list(
            pool.map(
                lambda user: cloud.create_stack(
                    template, user=user, wait=False
                ),
                users,
            )
        )
    complete = [
        stack
        for stack in stacks
        if stack.wait_for_action() == 'CREATE_COMPLETE'
    ]

    assert len(complete) == 10
    assert cloud.count_boots() == 20
    hosts = [list(stack.get_hosts().values()) for stack in complete]
    assert all(len(set(pair)) == 2 for pair in hosts)
    assert hot.count_occurrences(itertools.chain(*hosts)) == [5] * 4
    assert not database.get_placeholder_usage()
    logs = list((cloud.sandbox.root / 'log').glob('heat-engine*'))
    assert len(logs) == 2
    for log in logs:
        assert any(stack.id in log.read_text() for stack in complete)
