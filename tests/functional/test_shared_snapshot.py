"""``audit`` and ``drain`` read one snapshot for all stacks."""

import json
import re

import pytest

from tests.fixtures import hot

pytestmark = pytest.mark.clouds

STACK_COUNT = 3


def run_command(cloud, *arguments):
    """Return the rows, and the number of snapshots in Placement's log."""
    log = cloud.sandbox.root / 'log' / 'placement.log'
    offset = log.stat().st_size
    config = '--config-file', cloud.sandbox.get_config_file('heat')
    result = cloud.run_cli('heat-sched', *arguments, '-f', 'json', *config)
    text = log.read_bytes()[offset:].decode(errors='replace')
    requests = re.findall(
        r'GET /allocation_candidates\?resources=MEMORY_MB%3A1" status', text
    )
    return json.loads(result.stdout), len(requests)


def test_audit_and_drain_read_one_snapshot(cloud):
    (source,) = cloud.configure_hosts([{}])
    for _ in range(STACK_COUNT):
        cloud.create_stack(hot.build_group_template(1))
    _, destination = cloud.configure_hosts([{}] * 2)

    findings, audit_count = run_command(cloud, 'audit')
    steps, drain_count = run_command(cloud, 'drain', source)

    assert findings == []
    assert [s['destination'] for s in steps] == [destination] * STACK_COUNT
    assert (audit_count, drain_count) == (1, 1)
