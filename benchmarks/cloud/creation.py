"""Create 50 grouped servers, and 50 ungrouped ones on a stock Heat."""

import argparse
import statistics
from pathlib import Path

from benchmarks.cloud import inputs, live_cloud, timing
from heat_sched_plugins.sandbox import processes
from heat_sched_plugins.sandbox.state import Sandbox

SERVER_COUNT = 50


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    policies = inputs.ANTI_AFFINITY | {'max_per_domain': 5}, inputs.ZONE_SPREAD
    medians = []
    for name, template, flags in (
        (
            'ungrouped, stock',
            inputs.build_server_template(SERVER_COUNT),
            ['--stock'],
        ),
        ('grouped', inputs.build_server_template(SERVER_COUNT, *policies), []),
    ):
        seconds: list[float] = []
        work = []
        with live_cloud.run_sandbox(output_directory, *flags) as sandbox:
            for _ in range(options.runs):
                before = _get_cpu_seconds(sandbox)
                with timing.record_duration(seconds):
                    live_cloud.create_stack(sandbox, template)
                work.append(_get_cpu_seconds(sandbox) - before)
        timing.print_timing(f'create {SERVER_COUNT} servers, {name}', seconds)
        # Heat's sleeps would hide added work from the elapsed time.
        timing.print_timing('  CPU time of all services', work)
        medians.append(statistics.median(seconds))
    print(f'grouped / ungrouped: {medians[1] / medians[0]:.3f}')


def _get_cpu_seconds(sandbox: Sandbox) -> float:
    """Add user and system time, with that of children that have ended."""
    found = (
        processes.find_process(sandbox, index)
        for index in processes.list_running(sandbox)
    )
    return sum(sum(item.cpu_times()[:4]) for item in found if item)
