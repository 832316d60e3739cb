"""A failed create's message names no host."""

from unittest import mock

import pytest

from heat_sched_plugins import exception
from heat_sched_plugins.clients import nova_api
from heat_sched_plugins.conductor import api, domain_aliases
from tests.unit.db.builders import build_assignment

MESSAGE = 'Build on ironic-1, node node-7, failed: no power.'


def redact_message(demand, **lookup_behavior):
    assignment = build_assignment(
        's', 'node-7', demand=demand, requires_ticket=True
    )
    with mock.patch.object(nova_api, 'find_service_host', **lookup_behavior):
        text = api.redact_host_names(MESSAGE, assignment)
    alias = domain_aliases.get_domain_alias(
        assignment.project_id, 'host', 'node-7'
    )
    return text.replace(alias, 'ALIAS')


def test_redact_virtual_server_needs_no_lookup():
    text = redact_message({'MEMORY_MB': 512}, side_effect=AssertionError)
    assert 'node ALIAS' in text


def test_redact_bare_metal_server_replaces_service_host():
    text = redact_message({'CUSTOM_GOLD': 1}, return_value='ironic-1')
    assert text == 'Build on ALIAS, node ALIAS, failed: no power.'


@pytest.mark.parametrize(
    'lookup_behavior',
    [{'return_value': None}, {'side_effect': exception.ServiceUnavailable}],
)
def test_redact_unknown_service_host_withholds_message(lookup_behavior):
    text = redact_message({'CUSTOM_GOLD': 1}, **lookup_behavior)
    assert 'ironic-1' not in text
    assert 'ALIAS' in text
