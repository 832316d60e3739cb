"""The order, count and generated names of an AutoScalingGroup's members."""

import datetime
import itertools
import types
from unittest import mock

import pytest

from heat_sched_plugins.stacks import heat_db, scaling_members


def build_record(state, reason='', second=0):
    action, _, status = state.partition('_')
    created_at = datetime.datetime(2026, 1, 1, second=second)
    return heat_db.ResourceRecord(
        1, 'uuid', 'id', action, status, 1, False, {}, reason, created_at, None
    )


def list_members(records, is_unhealthy=False, group_data=None):
    record_set = mock.Mock(spec=heat_db.ResourceRecordSet)
    record_set.list_records.side_effect = lambda _stack, name, _template: (
        records[name]
    )
    record_set.is_marked_unhealthy.return_value = is_unhealthy
    return scaling_members.list_members(
        record_set, '', records, group_data or {}
    )


@pytest.mark.parametrize(
    ('states', 'is_unhealthy', 'is_counted'),
    [
        (['CREATE_COMPLETE'], False, True),
        (['UPDATE_FAILED'], False, True),
        (['CHECK_FAILED'], False, True),
        (['CHECK_FAILED'], True, False),
        (['CREATE_FAILED'], False, False),
        (['CREATE_FAILED', 'UPDATE_COMPLETE'], False, True),
    ],
)
def test_list_members_counts_all_but_unhealthy_and_uncreated(
    states, is_unhealthy, is_counted
):
    records = {'m': [build_record(state) for state in states]}
    (member,) = list_members(records, is_unhealthy)
    assert member.is_counted == is_counted


def test_list_members_counts_server_deleted_by_lease():
    record = build_record('CHECK_FAILED', 'Deleted when the lease l ended.')
    (member,) = list_members({'m': [record]}, is_unhealthy=True)
    assert member.is_counted


def test_list_members_does_not_count_failed_retry_of_create():
    records = {name: [build_record('UPDATE_FAILED')] for name in 'ab'}
    members = list_members(records, group_data={'uncounted_members': 'b'})
    assert [(member.name, member.is_counted) for member in members] == [
        ('b', False),
        ('a', True),
    ]


def test_list_members_orders_by_age_then_name():
    records = {
        name: [build_record('CREATE_COMPLETE', second=second)]
        for name, second in (('a', 2), ('c', 1), ('b', 1))
    }
    assert [member.name for member in list_members(records)] == ['b', 'c', 'a']


def test_generate_names_is_stable_within_a_traversal():
    def list_names(traversal_id, used_names=()):
        row = types.SimpleNamespace(current_traversal=traversal_id)
        names = scaling_members.generate_names('root', 'asg', row, used_names)
        return list(itertools.islice(names, 3))

    first_names = list_names('1')
    assert list_names('1') == first_names
    assert list_names('1', first_names[:1])[:2] == first_names[1:]
    assert len({*first_names, *list_names('2')}) == 6
