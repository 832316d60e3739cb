"""Authorize the policies in a template with oslo.policy."""

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from oslo_config import cfg
from oslo_policy import policy as oslo_policy

from heat_sched_plugins import conf, exception
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.policies.require import TOTAL_RESOURCE_CLASSES
from heat_sched_plugins.model.request import Policy

if TYPE_CHECKING:
    from heat.common.context import RequestContext


def list_rules() -> list[oslo_policy.RuleDefault]:
    """Return the default oslo.policy rule of each policy type."""
    return [
        oslo_policy.RuleDefault(
            _get_rule_name(name),
            'role:admin' if policy_class.requires_admin else '@',
            f'Use OS::Scheduler::Policy with type "{name}".',
        )
        for name, policy_class in policies.POLICY_TYPES.items()
    ]


def authorize_policies(
    context: 'RequestContext', requested_policies: Iterable[Policy]
) -> None:
    """Check that the user of ``context`` may use the policies.

    :raises InvalidInput: for a type or a spec key that is not allowed.
    """
    target = {'project_id': context.project_id}
    is_allowed = functools.cache(
        lambda rule: _get_enforcer().authorize(rule, target, context)
    )
    for policy in requested_policies:
        rule = _get_rule_name(policy.type)
        if not is_allowed(rule):
            raise exception.InvalidInput(
                f'Policy {policy.path}: you may not use the type '
                f'{policy.type}. The operator grants it by the rule {rule}.'
            )
        _authorize_spec_keys(policy)


def _get_rule_name(policy_type: str) -> str:
    return f'heat_sched:policy:{policy_type}'


@functools.cache
def _get_enforcer() -> oslo_policy.Enforcer:
    enforcer = oslo_policy.Enforcer(cfg.CONF)
    enforcer.register_defaults(list_rules())
    # The file also has Heat's rules, whose defaults are not registered here.
    enforcer.skip_undefined_check = True
    return enforcer


def _authorize_spec_keys(policy: Policy) -> None:
    readable_keys = [*conf.CONF.readable_metadata, *TOTAL_RESOURCE_CLASSES]
    lowercase_keys = {key.lower() for key in readable_keys}
    for key in policy.host_specs:
        if not key.startswith('trait:') and key.lower() not in lowercase_keys:
            raise exception.InvalidInput(
                f'Policy {policy.path}: specs may not read {key!r}. The '
                f'allowed keys are {", ".join(readable_keys)} and trait:NAME.'
            )
