"""Express limits on each host's guests as synthetic resource classes.

A backend sees only demands and inventories, so it needs no NUMA logic.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heat_sched_plugins.model.cloud import MAX_AMOUNT, Inventory
from heat_sched_plugins.model.numa_order import GuestClass
from heat_sched_plugins.model.problem import Problem, Shape

IntArray = NDArray[np.int64]

#: The capacity of a host to which a limit does not apply.
UNLIMITED = MAX_AMOUNT


class Limit(NamedTuple):
    """An upper bound on a weighted count of the new guests of each host."""

    #: A plural noun phrase, which rejections show as a resource class.
    name: str
    weights: Mapping[GuestClass, int]
    #: By index in ``Cloud.hosts``.
    capacities: IntArray


def get_new_guests(problem: Problem) -> dict[str, GuestClass]:
    """Return the class of each new member that has a guest, by path."""
    return {
        path: GuestClass(member.create_stage, guest)
        for path, member in problem.request.members.items()
        if member.host is None and (guest := problem.shapes[path].guest)
    }


def apply_limits(problem: Problem, limits: Iterable[Limit]) -> Problem:
    """Return the problem with ``limits`` instead of its shapes' guests."""
    guests = get_new_guests(problem)
    class_counts = Counter(guests.values())
    demands: dict[GuestClass, dict[str, int]] = {c: {} for c in class_counts}
    columns: dict[str, list[int]] = {}
    applied_keys: set[Hashable] = set()
    for limit in limits:
        weights = [limit.weights.get(c, 0) for c in class_counts]
        total = int(np.dot(weights, list(class_counts.values())))
        capacities = np.minimum(limit.capacities, total)
        key = (tuple(weights), capacities.tobytes())
        if key in applied_keys or (capacities == total).all():
            continue
        applied_keys.add(key)
        name = limit.name
        if name in columns:
            name += f' #{len(columns)}'
        columns[name] = capacities.tolist()
        for guest_class, weight in zip(class_counts, weights, strict=True):
            if weight:
                demands[guest_class][name] = weight

    @functools.cache
    def build_shape(shape: Shape, *demand: tuple[str, int]) -> Shape:
        total_demand = {**shape.demand, **dict(demand)}
        return dataclasses.replace(shape, demand=total_demand, guest=None)

    shapes = dict(problem.shapes)
    for path, guest_class in guests.items():
        shapes[path] = build_shape(shapes[path], *demands[guest_class].items())
    return dataclasses.replace(
        _add_inventories(problem, columns),
        shapes=shapes,
        limit_classes=problem.limit_classes.union(columns),
    )


def _add_inventories(
    problem: Problem, columns: Mapping[str, list[int]]
) -> Problem:
    if not columns:
        return problem
    build_inventory = functools.cache(Inventory)

    @functools.cache
    def build_inventories(row: tuple[int, ...]) -> dict[str, Inventory]:
        return dict(zip(columns, map(build_inventory, row), strict=True))

    rows = zip(*columns.values(), strict=True)
    hosts = tuple(
        dataclasses.replace(
            host, inventory={**host.inventory, **build_inventories(row)}
        )
        for host, row in zip(problem.cloud.hosts, rows, strict=True)
    )
    cloud = dataclasses.replace(problem.cloud, hosts=hosts)
    return dataclasses.replace(problem, cloud=cloud)
