"""A third-party backend whose fault is selected by the name of a group."""

import time

from heat_sched_plugins.model.problem import Result, Status
from heat_sched_plugins.planning.solver.joint import JointSolver


class FaultyBackend:
    def solve(self, problem):
        groups, host = problem.request.groups, problem.cloud.hosts[0].name
        if 'raises' in groups:
            raise RuntimeError(f'Injected fault that names {host}')
        if 'hangs' in groups:
            time.sleep(600)
        if 'violates' in groups:
            return Result(
                Status.PLACED, dict.fromkeys(problem.request.members, host)
            )
        if 'slow' in groups:
            time.sleep(3)
        return JointSolver().solve(problem)
