"""Reduce a migration problem to the stacks on some hosts."""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Set
from typing import TypeVar

from heat_sched_plugins.model.request import Request
from heat_sched_plugins.operations.migration.problem import MigrationProblem

_Value = TypeVar('_Value')


def select_stacks(
    problem: MigrationProblem, hosts: Collection[str]
) -> MigrationProblem:
    """Return the part of a problem that moves from ``hosts`` depend on.

    That is each stack with a member there, the stacks that groups link to
    those, and the exclusive groups. All are sorted by path, so that the order
    in which they were read has no effect on a plan.
    """
    request = problem.request
    neighbors = collections.defaultdict[str, list[str]](list)
    first_paths: dict[str, str] = {}
    edges = [
        (path, first_paths.setdefault(label, path))
        for path, label in problem.movable.items()
    ]
    edges += [(g.path, m) for g in request.groups.values() for m in g.members]
    for first, second in edges:
        neighbors[first].append(second)
        neighbors[second].append(first)
    pending = [p for p, m in request.members.items() if m.host in hosts]
    pending += [p.group for p in request.policies if p.reserves_domains]
    paths = set()
    while pending:
        paths.add(path := pending.pop())
        pending += neighbors.pop(path, ())
    policies = [policy for policy in request.policies if policy.group in paths]
    return dataclasses.replace(
        problem,
        request=Request(
            _select_entries(request.members, paths),
            _select_entries(request.groups, paths),
            tuple(sorted(policies, key=lambda policy: policy.path)),
        ),
        movable=_select_entries(problem.movable, paths),
        blockers=_select_entries(problem.blockers, paths),
    )


def _select_entries(
    entries: Mapping[str, _Value], paths: Set[str]
) -> dict[str, _Value]:
    return {path: entries[path] for path in sorted(paths & entries.keys())}
