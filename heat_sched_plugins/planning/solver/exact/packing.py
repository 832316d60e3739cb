"""Encode capacity as counts by member size, regardless of group.

That hides the permutations of equally sized members from the solver.
"""

import collections
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from heat_sched_plugins.planning.solver.constraints.base import (
    ModelBuilder,
    Term,
)
from heat_sched_plugins.planning.solver.exact.presolve import (
    EquivalenceClass,
    PresolvedProblem,
)
from heat_sched_plugins.planning.solver.indexed_problem import Vector

#: An amount of each resource.
Size = tuple[int, ...]

#: A pattern is one host's count of each size. A host's patterns are used only
#: if their number, and that of the partial ones enumerated, stay within these.
_MAX_PATTERNS = 100
_MAX_PARTIAL_PATTERNS = 20_000


def encode_capacity(model: ModelBuilder, presolved: PresolvedProblem) -> None:
    """Require that no host is overloaded."""
    indexed = presolved.subproblem.indexed
    classes_by_size = collections.defaultdict(list)
    for equivalence_class in presolved.equivalence_classes:
        size = tuple(indexed.demand[:, equivalence_class.members[0]].tolist())
        classes_by_size[size].append(equivalence_class)
    counts_by_host = collections.defaultdict[int, dict[Size, Term]](dict)
    for size, classes in classes_by_size.items():
        for host, count in _merge_counts(model, classes).items():
            counts_by_host[host][size] = count
    slack = indexed.free[:, list(counts_by_host)].sum(axis=1)
    slack -= indexed.demand[:, presolved.subproblem.members].sum(axis=1)
    get_patterns = functools.cache(functools.partial(_list_patterns, slack))
    for host, counts in counts_by_host.items():
        free = tuple(indexed.free[:, host].tolist())
        for row, amount in enumerate(free):
            loads = [n.multiply_by(size[row]) for size, n in counts.items()]
            if sum(load.upper_bound for load in loads) > amount:
                model.add_inequality(model.sum_terms(loads).expression, amount)
        if (slack < free).any():
            limits = tuple((size, n.upper_bound) for size, n in counts.items())
            if (patterns := get_patterns(free, limits)) is not None:
                _require_one_pattern(model, counts, patterns)


def _merge_counts(
    model: ModelBuilder, classes: Sequence[EquivalenceClass]
) -> dict[int, Term]:
    """Return the number of members of ``classes`` on each host."""
    terms_by_host = collections.defaultdict(list)
    for host, term in model.iter_host_counts(c.members[0] for c in classes):
        terms_by_host[host].append(term)
    counts = {h: model.sum_terms(terms) for h, terms in terms_by_host.items()}
    if len(classes) > 1:
        for host, total in counts.items():
            counts[host] = model.add_variable(total.upper_bound)
            model.add_equality(counts[host].expression, total.expression)
        model.add_equality(
            model.sum_terms(counts.values()).expression,
            sum(len(c.members) for c in classes),
        )
    return counts


def _list_patterns(
    slack: Vector, free: Size, limits: Sequence[tuple[Size, int]]
) -> Vector | None:
    """List a host's patterns that leave at most ``slack`` unused.

    :param slack: the free capacity of all hosts minus the total demand.
    :param limits: (size, maximum count) pairs.
    :returns: one row for each pattern, or None if there are too many.
    """
    remaining = np.array([free])
    patterns = np.zeros((1, 0), int)
    for size, max_count in limits:
        fitting = [f // s for f, s in zip(free, size, strict=True) if s]
        counts = np.arange(min([max_count, *fitting]) + 1)
        extended = remaining[:, None] - np.outer(counts, size)
        rows, columns = (extended >= 0).all(axis=2).nonzero()
        if len(rows) > _MAX_PARTIAL_PATTERNS:
            return None
        remaining = extended[rows, columns]
        patterns = np.column_stack([patterns[rows], columns])
    patterns = patterns[(remaining <= slack).all(axis=1)]
    return patterns if len(patterns) <= _MAX_PATTERNS else None


def _require_one_pattern(
    model: ModelBuilder, counts: Mapping[Size, Term], patterns: Vector
) -> None:
    flags = [model.add_variable(1) for _ in patterns]
    model.add_equality(model.sum_terms(flags).expression, 1)
    for count, column in zip(
        counts.values(), patterns.T.tolist(), strict=True
    ):
        selected = model.sum_terms(
            flag.multiply_by(n)
            for flag, n in zip(flags, column, strict=True)
            if n
        )
        model.add_equality(count.expression, selected.expression)
