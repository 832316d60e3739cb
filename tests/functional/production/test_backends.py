"""Backends that fail or are slow, on two engines."""

from pathlib import Path

import pytest

from tests.fixtures import hot, polling
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_server,
    build_template,
)
from tests.fixtures.stack_fixture import FAILED

pytestmark = pytest.mark.service_conf(
    heat='[heat_sched]\nbackend = faulty\ntime_limit = 4\n'
)


@pytest.fixture(autouse=True, scope='module')
def install_backend():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('PYTHONPATH', str(Path(__file__).with_name('site')))
        yield


@pytest.mark.parametrize('fault', ['raises', 'hangs', 'violates'])
def test_failing_backend_fails_stack_before_boot(cloud, database, fault):
    template = build_template(
        **{fault: build_group('*')},
        p=build_policy(fault, 'anti-affinity'),
        **hot.build_servers(2, None),
    )
    stack = cloud.create_stack(template, expect=FAILED)
    assert 'backend' in stack.reason
    cloud.assert_no_secret(stack.reason, stack.list_events())
    assert not (cloud.count_boots() or database.get_placeholder_usage())
    assert (
        len(
            set(stack.update(hot.build_group_template(2)).get_hosts().values())
        )
        == 2
    )
    stack.delete()
    database.assert_empty()


def test_commit_lock_serves_stacks_in_arrival_order(cloud, database):
    cloud.configure_hosts([{'vcpus': 4}] * 2)
    large = cloud.create_stack(
        build_template(
            slow=build_group('*'), **hot.build_servers(2, None, flavor='c4')
        ),
        wait=False,
    )
    polling.wait_until(
        lambda: database.list_lock_requests('commit'), 'the large stack'
    )
    small = [
        cloud.create_stack(
            build_template(g=build_group(), s=build_server('g')),
            user=hot.OTHER_USER,
            wait=False,
        )
        for _ in range(3)
    ]
    large.wait_for_action('CREATE_COMPLETE')
    for stack in small:
        stack.wait_for_action('CREATE_FAILED')
    assert cloud.count_boots() == 2
