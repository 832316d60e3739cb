"""Time the rejection of five anti-affine servers on 4 hosts."""

import argparse
from pathlib import Path

from benchmarks.cloud import inputs, live_cloud, timing
from heat_sched_plugins.sandbox.seed.api import ApiClient


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    cloud = inputs.write_yaml(
        output_directory / 'cloud.yaml', inputs.build_cloud(4)
    )
    seconds: list[float] = []
    with live_cloud.run_sandbox(output_directory, '--cloud', cloud) as sandbox:
        for _ in range(1 + options.runs):
            with timing.record_duration(seconds):
                template = inputs.build_server_template(
                    5, inputs.ANTI_AFFINITY
                )
                stack = live_cloud.create_stack(
                    sandbox, template, expected_status='FAILED'
                )
        if ApiClient(sandbox, 'demo').nova('GET', '/servers')['servers']:
            raise SystemExit('A rejected stack has created a server.')
    timing.print_timing("reject, as a new cloud's first stack", seconds[:1])
    timing.print_timing('reject, later', seconds[1:])
    print(stack.stack_status_reason)
