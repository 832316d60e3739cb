"""Find the physical totals of many hosts with few requests.

Only a provider's inventories have its totals. Hosts whose virt drivers report
equal totals, and whose capacities are equal, share those of one of them.
"""

import collections
from collections.abc import Iterable

from heat_sched_plugins.clients.compute_hosts import ComputeHost
from heat_sched_plugins.clients.provider_reader import ProviderReader

#: The hosts of a smaller class are read singly.
_MIN_CLASS_SIZE = 20


def load_totals(
    providers: ProviderReader, hosts: Iterable[ComputeHost]
) -> None:
    """Set ``totals`` or ``inventories`` on the root provider of each host."""
    classes = collections.defaultdict(list)
    for host in hosts:
        capacities = frozenset(
            (resource_class, resource['capacity'])
            for resource_class, resource in (host.root.summary or {}).items()
        )
        classes[frozenset(host.node.totals.items()), capacities].append(
            host.root
        )
    providers.load_inventories(roots[0] for roots in classes.values())
    unread_roots = []
    for (node_totals, _), roots in classes.items():
        totals = {
            resource_class: record['total']
            for resource_class, record in (roots[0].inventories or {}).items()
        }
        is_confirmed = bool(node_totals) and all(
            totals.get(resource_class, total) == total
            for resource_class, total in node_totals
        )
        if is_confirmed and len(roots) >= _MIN_CLASS_SIZE:
            for root in roots:
                root.totals = totals
        else:
            unread_roots += roots
    providers.load_inventories(unread_roots)
