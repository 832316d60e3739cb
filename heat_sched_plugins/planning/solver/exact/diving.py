"""Choose a pattern for each host, by column generation and diving.

The linear program covers the members with fractions of patterns, on the least
capacity. A dive fixes its largest fraction and solves the rest again.
"""

import numpy as np

from heat_sched_plugins.planning.solver.deadline import Deadline
from heat_sched_plugins.planning.solver.exact.highs import LinearProgram
from heat_sched_plugins.planning.solver.exact.patterns import PatternPool
from heat_sched_plugins.planning.solver.indexed_problem import IntArray, Vector

#: The cost of an uncovered member, as a multiple of its size.
_UNCOVERED_COST = 4.0
#: There is no dive if the linear program leaves this many members uncovered.
_MAX_UNCOVERED = 3
_TOLERANCE = 1e-6


class PatternDive:
    """One dive. Its rows are the types, followed by the classes."""

    def __init__(
        self, pool: PatternPool, deadline: Deadline, seed: int
    ) -> None:
        self._pool = pool
        self._deadline = deadline
        self._type_count = type_count = len(pool.member_counts)
        #: The members to cover, and the negated number of unused hosts.
        self._bounds = np.concatenate([pool.member_counts, -pool.host_counts])
        self._program = LinearProgram(len(self._bounds))
        self._program.add_columns(
            _UNCOVERED_COST * (pool.type_sizes + pool.type_sizes.mean()),
            np.eye(type_count, len(self._bounds)),
        )
        #: The patterns that are still possible, in and outside the program.
        self._active = np.zeros(0, np.intp)
        self._inactive = np.random.default_rng(seed).permutation(
            len(pool.classes)
        )

    def choose_patterns(self, max_iterations: int) -> list[int]:
        """Return patterns, with repeats. They may leave members uncovered.

        :param max_iterations: after this many simplex iterations, no more
            columns are generated.
        """
        chosen: list[int] = []
        while True:
            uncovered, values = np.split(
                self._solve_relaxation(max_iterations), [self._type_count]
            )
            if values.max(initial=0) < _TOLERANCE or (
                not chosen and uncovered.sum() >= _MAX_UNCOVERED
            ):
                return chosen
            counts = (values + _TOLERANCE).astype(int)
            if not counts.any():
                counts[values.argmax()] = 1
            patterns = self._active.repeat(counts)
            chosen += patterns.tolist()
            self._bounds -= self._build_columns(patterns).sum(axis=0)
            is_possible = self._are_possible(self._active)
            self._program.remove_columns(
                np.flatnonzero(~is_possible) + self._type_count
            )
            self._active = self._active[is_possible]
            self._inactive = self._inactive[self._are_possible(self._inactive)]

    def _solve_relaxation(self, max_iterations: int) -> Vector:
        """Return each type's uncovered count, then each pattern's value."""
        pool = self._pool
        self._program.set_bounds(self._bounds)
        types = pool.types.take(self._inactive, axis=1)
        classes = pool.classes[self._inactive]
        is_added = np.zeros(len(classes), bool)
        while True:
            self._deadline.raise_if_expired()
            values, duals = self._program.solve()
            type_duals = np.append(duals[: self._type_count], 0)
            costs = (pool.class_sizes + duals[self._type_count :])[classes]
            for position in types:
                costs -= type_duals[position]
            best = np.flatnonzero((costs < -_TOLERANCE) & ~is_added)
            if not len(best) or self._program.iteration_count > max_iterations:
                self._inactive = self._inactive[~is_added]
                return values
            best = self._select_cheapest(
                best, costs[best], [classes, *types[:2]]
            )
            is_added[best] = True
            patterns = self._inactive[best]
            self._active = np.concatenate([self._active, patterns])
            self._program.add_columns(
                pool.class_sizes[classes[best]], self._build_columns(patterns)
            )

    def _select_cheapest(
        self, indexes: IntArray, costs: Vector, key_arrays: list[Vector]
    ) -> IntArray:
        """Return the index with the least cost for each value of each key."""
        selected = []
        for all_keys in key_arrays:
            keys = all_keys[indexes]
            min_costs = np.zeros(len(self._bounds))
            np.minimum.at(min_costs, keys, costs)
            cheapest = np.flatnonzero(costs == min_costs[keys])
            _, first = np.unique(keys[cheapest], return_index=True)
            selected.append(indexes[cheapest[first]])
        return np.unique(np.concatenate(selected))

    def _build_columns(self, patterns: IntArray) -> Vector:
        columns = np.zeros((len(patterns), len(self._bounds)), int)
        indexes = np.arange(len(patterns))
        for position in self._pool.types[:, patterns]:
            columns[indexes, position] += position < self._type_count
        columns[indexes, self._type_count + self._pool.classes[patterns]] = -1
        return columns

    def _are_possible(self, patterns: IntArray) -> Vector:
        """Return whether each pattern has a host, and all of its members."""
        types = self._pool.types.take(patterns, axis=1)
        remaining = np.append(self._bounds[: self._type_count], len(types))
        classes = self._pool.classes[patterns]
        is_possible: Vector = self._bounds[self._type_count + classes] < 0
        repeats = previous = 0
        for position in types:
            repeats = (position == previous) * repeats + 1
            is_possible &= repeats <= remaining[position]
            previous = position
        return is_possible
