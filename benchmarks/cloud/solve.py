"""Time a solve as heat-engine runs it: in a new process, and checked."""

import argparse
from pathlib import Path

from benchmarks.cloud import inputs, timing
from heat_sched_plugins import cloudfile, planning
from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Flavor
from heat_sched_plugins.model.request import Group, Member, Request

_SERVER_COUNT = 50


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    path = inputs.write_yaml(
        output_directory / 'cloud.yaml', inputs.build_cloud(options.hosts)
    )
    members = {
        f's{index}': Member(f's{index}', flavor=Flavor('tiny', 1, 512))
        for index in range(_SERVER_COUNT)
    }
    request = Request(
        members,
        {'group': Group('group', tuple(members))},
        (
            policies.parse_policy('apart', 'group', inputs.ANTI_AFFINITY),
            policies.parse_policy('spread', 'group', inputs.ZONE_SPREAD),
        ),
    )
    size = f'{_SERVER_COUNT} servers on {options.hosts} hosts'
    for name, isolate, run_count in (
        ("an engine's first solve", True, 1),
        ('a later solve', True, options.runs),
        ('without a process', False, options.runs),
    ):
        seconds: list[float] = []
        for _ in range(run_count):
            # Each plan has a new snapshot, with none of its indexes cached.
            cloud, _catalog = cloudfile.load(path)
            with timing.record_duration(seconds):
                outcome = planning.plan(request, cloud, isolate=isolate)
            if not outcome.assessment:
                raise SystemExit(outcome.result.reason)
        timing.print_timing(f'{name}, {size}', seconds)
