"""Meta's Rebalancer, with its local search, in an interpreter of its own."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

from benchmarks.planner.stack import Case
from heat_sched_plugins.model.cloud import HOST
from heat_sched_plugins.model.problem import DEFAULT_TIME_LIMIT, Result, Status
from heat_sched_plugins.planning import matching

_WORKER = Path(__file__).with_name('rebalancer_worker.py')

#: The ``LocalSearchSolverSpec`` that placed the easy families fastest. Larger
#: batches are slower, and the greedy single moves leave servers unplaced.
_SEARCH = {
    'moveTypeList': [
        {'singleRandomBatchesMoveTypeSpec': {'randomContainerBatchSize': 3}},
        {'swapMoveTypeSpec': {}},
    ]
}


def measure_case(
    case: Case, interpreter: Path
) -> tuple[Result, float, float, float]:
    """Return the result, the seconds, the CPU seconds and the peak MiB.

    The times cover building the model and solving it, but not the start of
    the interpreter, the import or the conversion to JSON.
    """
    output = subprocess.check_output(
        [interpreter, '-I', _WORKER],
        input=json.dumps(_serialize_case(case)),
        text=True,
    )
    placements, *usage = json.loads(output)
    status = Status.PLACED if placements else Status.UNKNOWN
    return Result(status, placements or {}), *usage


def _serialize_case(case: Case) -> dict:
    request, hosts = case.request, case.cloud.hosts
    demands = defaultdict(dict)
    for path, member in request.members.items():
        for name, amount in matching.get_demand(member).items():
            demands[name][path] = amount
    return {
        'servers': list(request.members),
        'demands': demands,
        'free': {
            name: {host.name: host.inventory[name].free for host in hosts}
            for name in demands
        },
        'domains': {
            level: {host.name: host.get_domain(level) for host in hosts}
            for level in (HOST, *case.cloud.levels)
        },
        'policies': [
            (
                policy.path,
                policy.type,
                policy.level,
                getattr(policy, 'bandwidth', None),
                request.get_direct_members(policy.group),
            )
            for policy in request.policies
        ],
        'time_limit': int(DEFAULT_TIME_LIMIT),
        'search': _SEARCH,
    }
