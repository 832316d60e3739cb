"""Search the orders in which Nova's first fit accepts guests on one host."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from heat_sched_plugins.model.numa import Guest, Hardware
from heat_sched_plugins.model.numa_fit import fit_guest

#: The most states that ``find_create_order`` abandons before it gives up.
MAX_BACKTRACKS = 2000
#: The most fits that ``list_feasible_counts`` evaluates.
MAX_ENUMERATED_FITS = 5000

#: A number of guests for each class.
Counts = tuple[int, ...]


class GuestClass(NamedTuple):
    """Members that are interchangeable in an order of creates."""

    #: ``Member.create_stage``.
    stage: int
    guest: Guest


def get_size_key(guest: Guest) -> tuple[int, int, int, str]:
    """Return a key for a total order of guests, the largest first."""
    return (
        -len(guest.nodes),
        -sum(node.dedicated_cpus + node.shared_cpus for node in guest.nodes),
        -sum(node.memory_mb for node in guest.nodes),
        repr(guest),
    )


def find_create_order(
    hardware: Hardware, guests: Sequence[tuple[int, Guest]]
) -> tuple[int, ...] | None:
    """Return the indexes of ``guests`` in an order in which all of them fit.

    Whether one is found does not depend on the order of ``guests``.

    :param guests: pairs of stage and guest. Lower stages are created first.
    :returns: None if there is no order, or after ``MAX_BACKTRACKS``.
    """
    indexes = defaultdict(list)
    for index, (stage, guest) in enumerate(guests):
        indexes[GuestClass(stage, guest)].append(index)
    classes = sorted(indexes, key=lambda c: (c.stage, get_size_key(c.guest)))
    counts = tuple(len(indexes[guest_class]) for guest_class in classes)
    failed_states: set[tuple[Hardware, Counts]] = set()
    order: list[int] = []
    stack = [((hardware, counts), _iter_steps(classes, hardware, counts))]
    while len(order) < len(guests):
        for class_index, state in stack[-1][1]:
            if state not in failed_states:
                order.append(class_index)
                stack.append((state, _iter_steps(classes, *state)))
                break
        else:
            failed_states.add(stack.pop()[0])
            if not stack or len(failed_states) > MAX_BACKTRACKS:
                return None
            order.pop()
    iterators = [iter(indexes[guest_class]) for guest_class in classes]
    return tuple(next(iterators[class_index]) for class_index in order)


def list_feasible_counts(
    hardware: Hardware, max_counts: Mapping[GuestClass, int]
) -> list[Counts] | None:
    """Return every combination of guests that fits in some order.

    :returns: counts in the order of ``max_counts``, or None if that takes more
        than ``MAX_ENUMERATED_FITS``.
    """
    first_stage = min(guest_class.stage for guest_class in max_counts)
    pending = [(hardware, (0,) * len(max_counts), first_stage)]
    visited = set(pending)
    fit_count = 0
    while pending:
        state, counts, stage = pending.pop()
        for index, (guest_class, limit) in enumerate(max_counts.items()):
            if counts[index] == limit or guest_class.stage < stage:
                continue
            if (fit_count := fit_count + 1) > MAX_ENUMERATED_FITS:
                return None
            if fit := fit_guest(state, guest_class.guest):
                successor = (
                    fit.hardware,
                    _add_count(counts, index, 1),
                    guest_class.stage,
                )
                if successor not in visited:
                    visited.add(successor)
                    pending.append(successor)
    return sorted({counts for _, counts, _ in visited})


def _iter_steps(
    classes: Sequence[GuestClass], hardware: Hardware, remaining: Counts
) -> Iterator[tuple[int, tuple[Hardware, Counts]]]:
    """Yield each class that can be next, with the state after its guest."""
    indexes = [index for index, count in enumerate(remaining) if count]
    for index in indexes:
        if classes[index].stage > classes[indexes[0]].stage:
            return
        if not (fit := fit_guest(hardware, classes[index].guest)):
            # Further guests would leave even less for this one.
            return
        yield index, (fit.hardware, _add_count(remaining, index, -1))


def _add_count(counts: Counts, index: int, amount: int) -> Counts:
    return (*counts[:index], counts[index] + amount, *counts[index + 1 :])
