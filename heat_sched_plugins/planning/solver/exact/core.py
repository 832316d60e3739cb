"""The core of a subproblem: the members that compete for capacity."""

import copy

from heat_sched_plugins.planning.solver.subproblem import Subproblem


def extract_core(subproblem: Subproblem) -> Subproblem:
    """Omit the members with more allowed hosts than the others can fill.

    If the core is infeasible, so is ``subproblem``. If the core has a plan,
    the omitted members usually fit in the remaining capacity.
    """
    required_members = {
        member
        for constraint in subproblem.constraints
        if constraint.is_hard and not constraint.holds_for_subsets
        for member in (*constraint.members, *constraint.affecting_members)
    }
    core = copy.copy(subproblem)
    core.allowed_hosts = {
        member: hosts
        for member, hosts in subproblem.allowed_hosts.items()
        if member in required_members or hosts.sum() < len(subproblem.members)
    }
    core.members = list(core.allowed_hosts)
    return core
