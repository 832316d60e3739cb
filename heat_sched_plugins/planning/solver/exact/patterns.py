"""Enumerate the combinations of member types that fill each class of hosts."""

import collections
from collections.abc import Hashable, Iterator

import numpy as np

from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.indexed_problem import (
    IntArray,
    Mask,
    Vector,
)
from heat_sched_plugins.planning.solver.subproblem import Subproblem

#: The enumeration compares at most this many pairs of a pattern and a type or
#: class. Each pattern length may use a fraction of what remains, and is
#: sampled beyond that.
_MAX_COMPARISONS = 60_000_000
_FRACTION_PER_LENGTH = 0.35
#: Few types need few samples: twice their number cubed, or else this many.
_MIN_SAMPLE_SIZE = 1000
#: The most members in one pattern.
_MAX_LENGTH = 24
#: The patterns with the least waste are kept: of each length, this number
#: divided by the square of the length.
_MAX_KEPT_PATTERNS = 2_400_000
#: There are no patterns if the types and classes exceed this number.
_MAX_TYPES_AND_CLASSES = 1000


class PatternPool:
    """The patterns of a subproblem, which ignore its policies.

    A *type* is the members with equal demand and allowed hosts, and a *class*
    the hosts with equal free capacity and allowed types. A *pattern* is a
    multiset of types that fits one host of a class.
    """

    def __init__(self, subproblem: Subproblem, deadline: Deadline) -> None:
        indexed = subproblem.indexed
        members_by_key = collections.defaultdict[Hashable, list[int]](list)
        for member in sorted(
            subproblem.members, key=lambda m: -indexed.member_sizes[m]
        ):
            mask = subproblem.allowed_hosts[member]
            key = id(mask), *indexed.demand[:, member].tolist()
            members_by_key[key].append(member)
        self.members_by_type = list(members_by_key.values())
        self.member_counts = np.array([*map(len, self.members_by_type)])
        first_members = [members[0] for members in self.members_by_type]
        self._demand = indexed.demand[:, first_members]
        is_allowed = np.array(
            [subproblem.allowed_hosts[member] for member in first_members]
        )
        hosts_by_key = collections.defaultdict[Hashable, list[int]](list)
        total_demand = self._demand @ self.member_counts
        free = np.minimum(indexed.free, total_demand[:, None])
        for host in np.flatnonzero(is_allowed.any(axis=0)).tolist():
            host_key = free[:, host].tobytes(), is_allowed[:, host].tobytes()
            hosts_by_key[host_key].append(host)
        self.hosts_by_class = list(hosts_by_key.values())
        self.host_counts = np.array([*map(len, self.hosts_by_class)])
        first_hosts = [hosts[0] for hosts in self.hosts_by_class]
        self._free = free[:, first_hosts]
        self._is_allowed = is_allowed[:, first_hosts]
        total_free = self._free @ self.host_counts
        self._slack = total_free - total_demand
        # A resource counts in proportion to the square of its utilization.
        weights = total_demand**2.0 / np.maximum(total_free, 1) ** 3.0
        self._weights = weights / ((weights @ self._free).mean() or 1)
        #: The weighted capacity of each class, and demand of each type.
        self.class_sizes: Vector = self._weights @ self._free
        self.type_sizes: Vector = self._weights @ self._demand
        blocks = list(self._iter_patterns(deadline))
        #: The class of each pattern.
        self.classes = np.zeros(sum(len(c) for _, c in blocks), np.intp)
        #: By position and pattern, a type. The number of types is the padding.
        self.types = np.full(
            (max((len(t) for t, _ in blocks), default=0), len(self.classes)),
            len(first_members),
            np.int16,
        )
        start = 0
        for types, classes in blocks:
            end = start + len(classes)
            self.types[: len(types), start:end] = types
            self.classes[start:end] = classes
            start = end

    def _iter_patterns(
        self, deadline: Deadline
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the types and classes of the patterns of each length."""
        rng = np.random.default_rng(0)
        type_count, class_count = self._is_allowed.shape
        if type_count + class_count > _MAX_TYPES_AND_CLASSES:
            return
        max_samples = max(2 * type_count**3, _MIN_SAMPLE_SIZE)
        budget = _MAX_COMPARISONS
        types = np.arange(type_count)[None, :]
        while types.size and len(types) <= _MAX_LENGTH:
            deadline.raise_if_expired()
            limit = int(budget * _FRACTION_PER_LENGTH)
            sample_size = min(limit // class_count, max_samples)
            types = _sample_columns(types, sample_size, rng)
            loads = self._demand[:, types].sum(axis=1)
            fits = np.ones((types.shape[1], class_count), bool)
            is_tight = fits.copy()
            for position in types:
                fits &= self._is_allowed[position]
            for load, free, slack in zip(
                loads, self._free, self._slack, strict=True
            ):
                fits &= load[:, None] <= free
                is_tight &= load[:, None] >= free - slack
            if (is_valid := fits & is_tight).any():
                yield self._select_patterns(types, loads, is_valid)
            types = types[:, fits.any(axis=1)]
            types = _sample_columns(types, limit // type_count, rng)
            budget -= max(fits.size, types.shape[1] * type_count)
            types = self._extend_patterns(types)

    def _select_patterns(
        self, types: IntArray, loads: Vector, is_valid: Mask
    ) -> tuple[IntArray, IntArray]:
        patterns, classes = is_valid.nonzero()
        limit = _MAX_KEPT_PATTERNS // len(types) ** 2
        if len(patterns) > limit:
            sizes = self._weights @ loads
            waste = self.class_sizes[classes] - sizes[patterns]
            kept = waste.argsort(kind='stable')[:limit]
            patterns, classes = patterns[kept], classes[kept]
        return types[:, patterns], classes

    def _extend_patterns(self, types: IntArray) -> IntArray:
        """Append each type that fits, keeping the types in ascending order."""
        last = types[-1]
        is_exhausted = (types == last).sum(axis=0) == self.member_counts[last]
        fits = (
            np.arange(len(self.type_sizes)) >= (last + is_exhausted)[:, None]
        )
        for demand, free in zip(self._demand, self._free, strict=True):
            fits &= demand <= (free.max() - demand[types].sum(axis=0))[:, None]
        patterns, appended = fits.nonzero()
        return np.vstack([types[:, patterns], appended])


def _sample_columns(
    array: IntArray, max_count: int, rng: np.random.Generator
) -> IntArray:
    if array.shape[1] <= max_count:
        return array
    return array[:, rng.choice(array.shape[1], max_count, replace=False)]
