"""An incomplete installation gives an error that names the missing step."""

import pytest

from tests.fixtures import hot
from tests.fixtures.stack_fixture import FAILED


def set_database_url(url):
    return pytest.mark.service_conf(
        heat=f'[heat_sched_database]\nconnection = {url}\n'
    )


@set_database_url('')
def test_missing_database_url_is_reported(cloud):
    stack = cloud.create_stack(hot.build_group_template(1), expect=FAILED)
    assert '[heat_sched_database] connection' in stack.reason
    assert cloud.count_boots() == 0
    stack.delete()
    # A type name in a description does not make the stack use the type.
    plain = hot.build_template(s=hot.build_server()) | {
        'description': 'OS::Scheduler::'
    }
    assert cloud.create_stack(plain).get_locations()['s'].status == 'ACTIVE'


@set_database_url('sqlite://')
def test_missing_schema_is_reported(cloud):
    stack = cloud.create_stack(hot.build_group_template(1), expect=FAILED)
    assert 'heat-sched db sync' in stack.reason


def test_missing_nova_policy_rule_is_reported(cloud, database):
    policy_file = cloud.sandbox.root / 'etc' / 'nova-policy.yaml'
    original_rules = policy_file.read_text()
    policy_file.write_text(
        '"compute:servers:create:requested_destination": "role:admin"'
    )
    try:
        stack = cloud.create_stack(hot.build_group_template(2), expect=FAILED)
    finally:
        policy_file.write_text(original_rules)
    assert 'requested_destination' in stack.reason
    assert cloud.count_boots() == 0
    stack.delete()
    database.assert_empty()


@pytest.mark.service_conf(
    nova='[filter_scheduler]\nenabled_filters = ComputeFilter\n'
)
def test_missing_nova_filter_is_reported(cloud):
    stack = cloud.create_stack(hot.build_group_template(1), expect=FAILED)
    assert 'PlacementTicketFilter' in stack.reason
