"""Time the update API call for 50 servers, with and without a group."""

import argparse
import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.cloud import inputs, live_cloud, timing

SERVER_COUNT = 50
POLICIES = inputs.ANTI_AFFINITY | {'max_per_domain': 5}, inputs.ZONE_SPREAD

#: Stops every update before its first resource, so that each run starts from
#: the same servers.
_HOOKS = {'resource_registry': {'resources': {'*': {'hooks': 'pre-update'}}}}
_CANCEL_SECONDS = 2


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    medians: dict[str, list[float]] = {}
    for name, policies, flags in (
        ('stock', (), ['--stock']),
        ('grouped', POLICIES, []),
    ):
        with live_cloud.run_sandbox(
            output_directory, '--quick', *flags
        ) as sandbox:
            heat = live_cloud.create_heat_client(sandbox)
            stack = live_cloud.create_stack(
                sandbox, inputs.build_server_template(SERVER_COUNT, *policies)
            )
            path = f'{stack.stack_name}/{stack.id}'
            for change, template in _iter_updates(policies):
                seconds: list[float] = []
                for _ in range(options.runs):
                    with timing.record_duration(seconds):
                        heat.stacks.update(
                            path, template=template, environment=_HOOKS
                        )
                    time.sleep(_CANCEL_SECONDS)
                    heat.actions.cancel_without_rollback(path)
                    live_cloud.wait_for_status(heat.stacks, path, 'FAILED')
                    time.sleep(_CANCEL_SECONDS)
                timing.print_timing(f'{change}, {name}', seconds)
                median = statistics.median(seconds)
                medians.setdefault(change, []).append(median)
    for change, (stock, grouped) in medians.items():
        print(f'admission adds {grouped - stock:.2f} s: {change}')


def _iter_updates(
    policies: Sequence[inputs.Document],
) -> Iterator[tuple[str, inputs.Document]]:
    yield 'no change', inputs.build_server_template(SERVER_COUNT, *policies)
    yield 'add 5', inputs.build_server_template(SERVER_COUNT + 5, *policies)
    resized = inputs.build_server_template(
        SERVER_COUNT, *policies, flavor='m1.medium'
    )
    yield 'resize all', resized
    replaced = inputs.build_server_template(
        SERVER_COUNT, *policies, user_data='new'
    )
    yield 'replace all', replaced
    rolling = {'rolling_update': {'max_batch_size': 1}}
    replaced['resources']['servers']['update_policy'] = rolling
    yield 'replace one at a time', replaced
