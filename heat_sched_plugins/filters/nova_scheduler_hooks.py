"""The adapter for the steps of Nova's scheduler before and after its filters.

Nova has no plugin interface for either, so ``install_hooks`` extends them in
the scheduler's process. A request that is not a member's is left unchanged.

``tests/unit/filters/test_nova_compatibility.py`` lists each API that is used.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from nova.scheduler import manager, request_filter

from heat_sched_plugins.filters.protocols import HostState, RequestSpec

#: Nova ignores ``max_placement_results`` for a request that has this hint.
#: With no value, it excludes no host.
_UNLIMITED_HINT = 'different_host'
#: The attribute of a request spec that ``set_host_order`` writes. It is not a
#: field, so Nova neither stores nor sends it.
_HOST_INDEXES_ATTRIBUTE = 'heat_sched_host_indexes'

_needs_all_candidates: Callable[[RequestSpec], bool]


def install_hooks(needs_all_candidates: Callable[[RequestSpec], bool]) -> None:
    """Add the prefilter, and make ``set_host_order`` take effect.

    :param needs_all_candidates: selects the requests for which Placement must
        return every candidate. It replaces that of an earlier call.
    """
    global _needs_all_candidates
    _needs_all_candidates = needs_all_candidates
    if remove_candidate_limit not in request_filter.ALL_REQUEST_FILTERS:
        request_filter.ALL_REQUEST_FILTERS.append(remove_candidate_limit)
        manager.SchedulerManager._get_sorted_hosts = _apply_host_order(
            manager.SchedulerManager._get_sorted_hosts
        )


def remove_candidate_limit(_context: object, spec: Any) -> None:
    """The prefilter. It changes only the scheduler's copy of ``spec``."""
    if _needs_all_candidates(spec):
        hints = spec.scheduler_hints if 'scheduler_hints' in spec else None
        spec.scheduler_hints = {_UNLIMITED_HINT: [], **(hints or {})}


def set_host_order(spec: RequestSpec, hosts: Sequence[HostState]) -> None:
    """Make Nova try ``hosts`` in this order, instead of its weighers' order.

    Unlike filtering, this leaves Nova all its alternate hosts.
    """
    indexes = {
        (host.host, host.nodename): index for index, host in enumerate(hosts)
    }
    setattr(spec, _HOST_INDEXES_ATTRIBUTE, indexes)


def _apply_host_order(
    get_sorted_hosts: Callable[..., list[HostState]],
) -> Callable[..., list[HostState]]:
    @functools.wraps(get_sorted_hosts)
    def get_ordered_hosts(
        scheduler: object, spec_obj: RequestSpec, *args: Any, **options: Any
    ) -> list[HostState]:
        hosts = get_sorted_hosts(scheduler, spec_obj, *args, **options)
        if indexes := getattr(spec_obj, _HOST_INDEXES_ATTRIBUTE, None):
            hosts.sort(
                key=lambda host: indexes.get(
                    (host.host, host.nodename), len(indexes)
                )
            )
        return hosts

    return get_ordered_hosts
