"""Time the commands and the first dispatch with many queued stacks."""

import argparse
import time
from pathlib import Path
from typing import Any

from heatclient import client as heatclient

from benchmarks.cloud import inputs, live_cloud, timing
from heat_sched_plugins.sandbox import lifecycle, processes
from heat_sched_plugins.sandbox.seed.api import create_session
from heat_sched_plugins.sandbox.state import LEASE_MANAGER, Sandbox


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    (output_directory / 'cloud.yaml').write_text(
        'flavors: {m1.small: {vcpus: 1, ram: 512, disk: 1}}\n'
        'hosts: [{name: h, inventory: {VCPU: 1, MEMORY_MB: 512, DISK_GB: 9}}]'
    )
    flags = '--quick', '--cloud', output_directory / 'cloud.yaml'
    with live_cloud.run_sandbox(output_directory, *flags) as sandbox:
        heat = heatclient.Client(
            '1',
            session=create_session(sandbox, 'demo'),
            service_type='orchestration',
        )
        stacks = heat.stacks
        job = inputs.build_server_template(1, {'type': 'lease', 'wait': 3600})
        queue = [live_cloud.create_stack(sandbox, job).id]
        for count in (1, 200):
            while len(queue) <= count:
                created = stacks.create(
                    stack_name=f'j{count}-{len(queue)}', template=job
                )
                queue.append(created['stack']['id'])
                _wait_until_queued(heat, queue[-1])
            threads = processes.find_process(sandbox, 'heat').num_threads()
            print(f'{count} waiting; {threads} threads in Heat')
            _time_commands(sandbox, options.runs)
            seconds: list[float] = []
            with timing.record_duration(seconds):
                stacks.delete(queue.pop(0))
                while stacks.get(queue[0]).status == 'IN_PROGRESS':
                    time.sleep(0.25)
            timing.print_timing(
                "  from a delete to the next stack's end", seconds
            )


def _wait_until_queued(heat: Any, stack_id: str) -> None:
    while 'in the queue' not in str(heat.events.list(stack_id)):
        time.sleep(0.1)


def _time_commands(sandbox: Sandbox, runs: int) -> None:
    processes.kill_processes(sandbox, LEASE_MANAGER)
    config = '--config-file', sandbox.get_config_file('heat')
    environment = processes.build_environment(sandbox)
    for name in ('queue', 'reconcile --leases'):
        argv = 'heat-sched', *name.split(), *config
        seconds = [
            timing.time_command(*argv, environment=environment)
            for _ in range(runs)
        ]
        timing.print_timing(f'  heat-sched {name}', seconds)
    lifecycle.start_processes(sandbox, LEASE_MANAGER)
