"""Solve one case with Rebalancer: JSON on stdin, and JSON on stdout.

It runs in Rebalancer's interpreter, which does not have this package.
"""

import json
import resource
import sys
import time
from collections import defaultdict

from rebalancer import ProblemSolver

#: The container of the servers that have no host. It is in no scope.
UNASSIGNED = 'unassigned'
#: ``LimitType.ABSOLUTE``. The binding takes enums as numbers.
ABSOLUTE = 1


def build_solver(case: dict) -> ProblemSolver:
    solver = ProblemSolver('heat-sched', 'benchmark')
    solver.set_log_level('ERR')
    solver.disable_solution_summary()
    solver.set_object_name('server')
    solver.set_container_name('container')
    hosts = case['domains']['host']
    solver.set_assignment(
        {UNASSIGNED: case['servers'], **{host: [] for host in hosts}}
    )
    for level, domains in case['domains'].items():
        solver.add_scope(level, domains)
    for name, demands in case['demands'].items():
        solver.add_object_dimension(name, demands)
        limit = {'type': ABSOLUTE, 'scopeItemLimits': case['free'][name]}
        spec = {'name': name, 'scope': 'host', 'dimension': name}
        solver.add_constraint({'capacitySpec': {**spec, 'limit': limit}})
    solver.add_constraint(
        {'toFreeSpec': {'name': 'place', 'containers': [UNASSIGNED]}}
    )
    add_policies(solver, case)
    search = {'solveTime': case['time_limit'], **case['search']}
    solver.add_solver({'localSearchSolverSpec': search})
    return solver


def add_policies(solver: ProblemSolver, case: dict) -> None:
    """Add one spec for all the flat groups of each type and level."""
    partitions, bandwidths = defaultdict(dict), {}
    for name, kind, level, bandwidth, units in case['policies']:
        servers = [server for unit in units for server in unit]
        if kind == 'anti-affinity' and len(servers) > len(units):
            groups = {f'{name}-{i}': unit for i, unit in enumerate(units)}
            solver.add_partition(name, groups)
            spec = {'name': name, 'scope': level, 'partitionName': name}
            limit = {'type': ABSOLUTE, 'globalLimit': 0}
            solver.add_constraint(
                {'groupIsolationLimitSpec': {**spec, 'limit': limit}}
            )
        else:
            partitions[kind, level][name] = servers
            bandwidths[name] = bandwidth
    for (kind, level), groups in partitions.items():
        name = f'{kind}-{level}'
        solver.add_partition(name, groups)
        spec = {'name': name, 'scope': level, 'partitionName': name}
        if kind == 'anti-affinity':
            limit = {'type': ABSOLUTE, 'globalLimit': 1}
            solver.add_constraint({'groupCountSpec': {**spec, 'limit': limit}})
        elif kind == 'affinity':
            solver.add_constraint({'colocateGroupsSpec': spec})
        else:
            # The distance of a pair is the number of levels that separate it.
            solver.add_goal_boundary()
            spec['groupToWeight'] = {g: bandwidths[g] for g in groups}
            for scope in case['domains']:
                goal = {**spec, 'name': f'{name}-{scope}', 'scope': scope}
                solver.add_goal({'colocateGroupsSpec': goal})


def main() -> None:
    case = json.load(sys.stdin)
    wall, cpu = time.perf_counter(), time.process_time()
    assignment = build_solver(case).solve()['assignment']
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    placements = None if UNASSIGNED in assignment.values() else assignment
    json.dump([placements, wall, cpu, peak_mib], sys.stdout)


if __name__ == '__main__':
    main()
