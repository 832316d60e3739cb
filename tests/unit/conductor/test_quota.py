"""The quota check distinguishes a used-up quota from too low a limit."""

import types
from unittest import mock

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.clients import keystone_api
from heat_sched_plugins.conductor import compute_quota, quota
from heat_sched_plugins.db import published_documents
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.request import Member, NewVolume
from heat_sched_plugins.model.scheduler_rules import SchedulerRules

SMALL = Flavor('small', vcpus=2, ram=1)
LARGE = Flavor('large', vcpus=8, ram=1)


@pytest.fixture(autouse=True)
def configure_nova(monkeypatch):
    """Return a function that sets Nova's rules and Keystone's limits."""

    def set_state(rules=None, limits=()):
        monkeypatch.setattr(
            published_documents, 'get_scheduler_rules', lambda: rules
        )
        monkeypatch.setattr(
            keystone_api, 'get_compute_limits', lambda *_: dict(limits)
        )

    monkeypatch.setattr(
        compute_quota, '_read_usage', lambda _: {'class:VCPU': 4}
    )
    set_state()
    return set_state


def check_cores(limit, new_count=0, pending_count=0, resizes=()):
    """Check SMALL servers in a project that already uses 4 cores."""
    context = mock.Mock()
    context.clients.client().limits.get().absolute = [
        types.SimpleNamespace(name='maxTotalCores', value=limit),
        types.SimpleNamespace(name='totalCoresUsed', value=4),
    ]
    member = Member('server', flavor=SMALL)
    quota.check_quota(
        context, [member] * new_count, [member] * pending_count, resizes
    )


@pytest.mark.parametrize('limit', [8, -1])
def test_check_quota_within_limit_passes(limit):
    check_cores(limit, new_count=2)


@pytest.mark.parametrize(
    ('arguments', 'expected_type'),
    [
        ({'new_count': 3}, exception.OverQuota),
        ({'new_count': 2, 'pending_count': 1}, exception.OverQuota),
        ({'resizes': [(SMALL, LARGE)]}, exception.OverQuota),
        ({'new_count': 5}, exception.SchedulingFailed),
    ],
)
def test_check_quota_above_remaining_raises(arguments, expected_type):
    with pytest.raises(exception.SchedulingFailed) as raised:
        check_cores(8, **arguments)
    assert raised.type is expected_type


def test_unknown_driver_rejects_only_what_both_drivers_do(configure_nova):
    configure_nova(limits={'servers': 10})
    check_cores(0, new_count=1)
    configure_nova(limits={'class:VCPU': 1})
    check_cores(8, new_count=1)
    with pytest.raises(exception.SchedulingFailed):
        check_cores(1, new_count=1)


def test_strategy_ignore_enforces_unlisted_resources(configure_nova):
    def ignore_resources(*names):
        rules = SchedulerRules(
            driver='nova.quota.UnifiedLimitsDriver',
            unified_limits_resource_strategy='ignore',
            unified_limits_resource_list=names,
        )
        configure_nova(rules, {'servers': -1})

    ignore_resources('class:VCPU', 'class:MEMORY_MB')
    check_cores(0, new_count=1)
    ignore_resources('class:VCPU')
    with pytest.raises(exception.SchedulingFailed, match='RAM'):
        check_cores(0, new_count=1)


def test_unified_limits_charge_resize_whole_new_flavor(configure_nova):
    rules = SchedulerRules(driver='nova.quota.UnifiedLimitsDriver')
    configure_nova(rules, {'servers': 1, 'class:VCPU': 12})
    check_cores(0, resizes=[(SMALL, LARGE)])
    configure_nova(rules, {'servers': 1, 'class:VCPU': 11})
    with pytest.raises(exception.OverQuota):
        check_cores(0, resizes=[(SMALL, LARGE)])


@pytest.mark.parametrize(
    ('name', 'sufficient_limit'),
    [('volumes', 3), ('gigabytes_ssd', 11), ('per_volume_gigabytes', 5)],
)
def test_mapped_volumes_of_new_and_pending_servers_need_quota(
    name, sufficient_limit
):
    def check_volumes(limit):
        context = mock.Mock()
        context.clients.client().quotas.get().to_dict.return_value = {
            name: {'limit': limit, 'in_use': 1}
        }
        servers = [Member('server', new_volumes=(NewVolume(5, 'ssd'),))]
        quota.check_quota(context, servers, servers)

    check_volumes(sufficient_limit)
    with pytest.raises(exception.SchedulingFailed):
        check_volumes(sufficient_limit - 1)
