"""Time request building and ``heat-sched plan``, which need no service."""

import argparse
from pathlib import Path

from benchmarks.cloud import inputs, timing
from benchmarks.cloud.inputs import ANTI_AFFINITY, ZONE_SPREAD
from heat_sched_plugins import cloudfile
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks.request_builder import RequestBuilder


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    small = inputs.write_yaml(
        output_directory / 'small.yaml', inputs.build_cloud(12)
    )
    large = inputs.write_yaml(
        output_directory / 'large.yaml', inputs.build_cloud(options.hosts)
    )
    template = output_directory / 'stack.yaml'
    for name, document in {
        '300 servers, ports and volumes': inputs.build_tier_template(
            10, 30, ANTI_AFFINITY
        ),
        '900 copies of a server': inputs.build_server_template(
            900, ANTI_AFFINITY
        ),
    }.items():
        inputs.write_yaml(template, document)
        timing.print_timing(
            f'request for {name}',
            _time_request_building(template, small, options.runs),
        )

    def time_heat_sched(name: str, *arguments: object) -> None:
        runs = range(options.runs)
        timing.print_timing(
            name, [timing.time_command('heat-sched', *arguments) for _ in runs]
        )

    time_heat_sched('heat-sched --help', '--help')
    for count, hosts, cloud in (
        (9, 12, small),
        (50, options.hosts, large),
        (options.hosts // 2, options.hosts, large),
    ):
        inputs.write_yaml(
            template,
            inputs.build_server_template(count, ANTI_AFFINITY, ZONE_SPREAD),
        )
        time_heat_sched(
            f'heat-sched plan, {count} servers on {hosts} hosts',
            *('plan', '-t', template, '--cloud', cloud),
        )


def _time_request_building(
    template: Path, cloud_file: Path, runs: int
) -> list[float]:
    cloud, catalog = cloudfile.load(cloud_file)
    seconds: list[float] = []
    for _ in range(1 + runs):
        with timing.record_duration(seconds):
            builder = RequestBuilder(
                offline_plan.load_stack_tree(str(template)),
                cloud.all_levels,
                offline_plan.CatalogNameResolver(catalog),
            )
            builder.build_request(builder.members, cloud)
    # The first run loads Heat's plugins, which an engine does as it starts.
    return seconds[1:]
