"""Reduce a subproblem by symmetry, without changing its optimum."""

import collections
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from heat_sched_plugins.planning.solver.indexed_problem import (
    UNASSIGNED,
    IntArray,
)
from heat_sched_plugins.planning.solver.subproblem import Subproblem


class EquivalenceClass(NamedTuple):
    """Interchangeable members."""

    members: list[int]
    #: By host, an upper bound on the number of these members on it.
    max_counts: dict[int, int]


class PresolvedProblem:
    """A subproblem with equivalent members merged and spare hosts removed."""

    def __init__(self, subproblem: Subproblem) -> None:
        self.subproblem = subproblem
        indexed = subproblem.indexed
        hosts = _select_hosts(subproblem)
        limits: dict[int, int] = {}
        for constraint in subproblem.constraints:
            for member in constraint.members if constraint.is_hard else ():
                if limit := constraint.get_max_per_host(member):
                    limits[member] = min(limit, limits.get(member, limit))
        self.equivalence_classes = []
        for members in _group_equivalent_members(subproblem):
            allowed = hosts[subproblem.allowed_hosts[members[0]][hosts]]
            limit = min(len(members), limits.get(members[0], len(members)))
            max_counts = np.full(len(allowed), limit)
            for free, amount in zip(
                indexed.free, indexed.demand[:, members[0]], strict=True
            ):
                if amount:
                    max_counts = np.minimum(
                        max_counts, free[allowed] // amount
                    )
            by_host = zip(allowed.tolist(), max_counts.tolist(), strict=True)
            self.equivalence_classes.append(
                EquivalenceClass(members, dict(by_host))
            )
        #: The number of count variables: one for each class and allowed host.
        self.variable_count = sum(
            len(c.max_counts) for c in self.equivalence_classes
        )


def _group_equivalent_members(subproblem: Subproblem) -> list[list[int]]:
    indexed = subproblem.indexed
    symmetry_keys = collections.defaultdict(list)
    for index, constraint in enumerate(subproblem.constraints):
        for member in (*constraint.members, *constraint.affecting_members):
            symmetry_keys[member].append(
                (index, constraint.get_symmetry_key(member))
            )
    members_by_key = collections.defaultdict[Hashable, list[int]](list)
    for member in subproblem.members:
        key = (
            id(subproblem.allowed_hosts[member]),
            indexed.is_server[member],
            *indexed.demand[:, member].tolist(),
            *symmetry_keys[member],
        )
        members_by_key[key].append(member)
    return list(members_by_key.values())


def _select_hosts(subproblem: Subproblem) -> IntArray:
    """Keep one host per member from each set of interchangeable hosts."""
    indexed = subproblem.indexed
    masks = {id(m): m for m in subproblem.allowed_hosts.values()}.values()
    if not masks:
        return np.zeros(0, np.intp)
    allowed = np.flatnonzero(np.logical_or.reduce(list(masks)))
    # A host with an existing member is not interchangeable with any other.
    occupied = [host for host in indexed.initial_hosts if host != UNASSIGNED]
    occupied_keys = np.full(len(indexed.hosts), UNASSIGNED)
    occupied_keys[occupied] = occupied
    demand = indexed.demand[:, subproblem.members].sum(axis=1, keepdims=True)
    features = {
        feature.tobytes(): feature
        for constraint in subproblem.constraints
        for feature in constraint.iter_host_features()
    }
    table = np.vstack(
        [
            np.minimum(indexed.free, demand),
            occupied_keys,
            *masks,
            *features.values(),
        ]
    )
    host_counts = collections.Counter[bytes]()
    selected = []
    for host, row in zip(allowed.tolist(), table.T[allowed], strict=True):
        key = row.tobytes()
        host_counts[key] += 1
        if host_counts[key] <= len(subproblem.members):
            selected.append(host)
    return np.array(selected, np.intp)
