"""Connected components of items that share keys."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar('Item')


def find_connected_components(
    items: Sequence[Item], get_keys: Callable[[Item], Iterable[Hashable]]
) -> list[list[Item]]:
    """Return the connected components, each in breadth-first order.

    :param get_keys: two items are adjacent if their keys intersect.
    """
    indexes_by_key = collections.defaultdict(list)
    for index, item in enumerate(items):
        for key in get_keys(item):
            indexes_by_key[key].append(index)
    visited = set()
    components = []
    for start in range(len(items)):
        if start in visited:
            continue
        visited.add(start)
        queue = [start]
        for index in queue:
            for key in get_keys(items[index]):
                adjacent = [
                    i for i in indexes_by_key.pop(key, ()) if i not in visited
                ]
                visited.update(adjacent)
                queue.extend(adjacent)
        components.append([items[index] for index in queue])
    return components
