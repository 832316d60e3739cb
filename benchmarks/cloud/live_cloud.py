"""A sandbox for one measurement, and stacks on it."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from heatclient import client as heatclient

from benchmarks.cloud import inputs, timing
from heat_sched_plugins.sandbox import lifecycle
from heat_sched_plugins.sandbox.seed.api import create_session
from heat_sched_plugins.sandbox.state import Sandbox

_POLL_INTERVAL = 0.25


@contextlib.contextmanager
def run_sandbox(output_directory: Path, *options: object) -> Iterator[Sandbox]:
    root = output_directory / 'sandbox'
    up = 'sandbox', 'up', '--dir', root, '--owner', os.getpid()
    timing.time_command('heat-sched', *up, *options)
    sandbox = Sandbox.from_directory(root)
    try:
        yield sandbox
    finally:
        lifecycle.stop_sandbox(sandbox)


def create_stack(
    sandbox: Sandbox,
    template: inputs.Document,
    expected_status: str = 'COMPLETE',
    user: str = 'demo',
) -> Any:
    """Create a stack as ``user``, and wait for ``expected_status``."""
    stacks = create_heat_client(sandbox, user).stacks
    name = f'stack-{uuid.uuid4().hex[:8]}'
    created = stacks.create(stack_name=name, template=template)
    return wait_for_status(
        stacks, f'{name}/{created["stack"]["id"]}', expected_status
    )


def create_heat_client(sandbox: Sandbox, user: str = 'demo') -> Any:
    return heatclient.Client(
        '1',
        session=create_session(sandbox, user),
        service_type='orchestration',
    )


def wait_for_status(stacks: Any, stack_path: str, expected_status: str) -> Any:
    while True:
        stack = stacks.get(stack_path, resolve_outputs=False)
        if stack.status == expected_status:
            return stack
        if stack.status != 'IN_PROGRESS':
            raise SystemExit(f'{stack.status}: {stack.stack_status_reason}')
        time.sleep(_POLL_INTERVAL)
