"""At ``max_plans_per_project``, only a dry run is rejected."""

import contextlib
from unittest import mock

import pytest
from heat.common import exception as heat_exception
from oslo_config import cfg
from oslo_messaging.rpc import client as rpc_client

from heat_sched_plugins import conf, exception
from heat_sched_plugins.conductor import plan_builder, plan_limit
from heat_sched_plugins.conductor.plan_builder import PlanBuilder
from heat_sched_plugins.resources import validation
from heat_sched_plugins.resources.scaling_group import AutoScalingGroup
from heat_sched_plugins.stacks.tree import StackTree

pytestmark = pytest.mark.usefixtures('migrated_database')


@pytest.fixture
def tree(monkeypatch):
    """Return a tree that has a group, and that the solver would reject."""
    tree = mock.Mock(
        has_groups=True, root_stack_id='stack', surpluses={}, record_set=None
    )
    request_builder = mock.Mock(tree=tree)
    request_builder.definitions.policies = []
    request_builder.definitions.lease_scopes = []
    request_builder.definitions.metadata_groups = frozenset()
    monkeypatch.setattr(plan_builder, 'drivers', mock.Mock())
    monkeypatch.setattr(plan_builder, 'conversion', mock.Mock())
    monkeypatch.setattr(plan_builder, 'SharedGroups', mock.MagicMock())
    monkeypatch.setattr(
        plan_builder, 'RequestBuilder', lambda *args: request_builder
    )
    monkeypatch.setattr(PlanBuilder, 'member_states', mock.MagicMock())
    monkeypatch.setattr(
        PlanBuilder,
        'solve_plan',
        mock.Mock(side_effect=exception.SchedulingFailed('No solution.')),
    )
    monkeypatch.setattr(StackTree, 'from_proposed_stack', lambda stack: tree)
    return tree


@pytest.fixture
def validation_cache(tree):
    """Return the cache of an API request that updates a stack."""
    # An engine registers rpc_response_timeout when it creates its RPC client.
    cfg.CONF.register_opts(rpc_client._client_opts)
    cache = validation.RequestValidationCache()
    cache._stack = mock.Mock(context=mock.Mock(project_id='project'))
    return cache


@pytest.fixture
def scaling_group(tree):
    group = mock.Mock(
        context=mock.Mock(project_id='project'), _admitted_removals=None
    )
    group._build_tree.return_value = tree
    return group


def admit_update(validation_cache):
    validation_cache._admit_update(validation_cache._stack)


@contextlib.contextmanager
def fill_admission_limit(project_id):
    cfg.CONF.set_override('max_plans_per_project', 1, conf.GROUP)
    try:
        with plan_limit.limit_admission(project_id):
            yield
    finally:
        cfg.CONF.clear_override('max_plans_per_project', conf.GROUP)


def test_update_at_limit_starts_without_admission(validation_cache):
    with fill_admission_limit('project'):
        admit_update(validation_cache)
    PlanBuilder.solve_plan.assert_not_called()


def test_signal_at_limit_starts_without_admission(scaling_group):
    with fill_admission_limit('project'):
        AutoScalingGroup._admit_signal(scaling_group, 3)
    PlanBuilder.solve_plan.assert_not_called()
    assert scaling_group._has_groups is True
    assert scaling_group._admitted_removals is None


def test_dry_run_at_limit_is_rejected(validation_cache):
    with fill_admission_limit('project'):
        # Heat validates a dry run exactly as it validates an update.
        admit_update(validation_cache)
        with pytest.raises(heat_exception.StackValidationFailed):
            validation_cache.run_preview()
        with pytest.raises(heat_exception.StackValidationFailed):
            validation_cache.find_node('server')
    PlanBuilder.solve_plan.assert_not_called()


def test_operation_below_limit_keeps_rejection(
    validation_cache, scaling_group
):
    with fill_admission_limit('other-project'):
        with pytest.raises(exception.SchedulingFailed):
            admit_update(validation_cache)
        with pytest.raises(exception.SchedulingFailed):
            AutoScalingGroup._admit_signal(scaling_group, 3)
    assert PlanBuilder.solve_plan.call_count == 2
