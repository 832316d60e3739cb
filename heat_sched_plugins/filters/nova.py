"""The filter for Nova's scheduler."""

import functools
from collections.abc import Iterable, Sequence

import nova.conf
from nova.scheduler import filters, utils, weights
from oslo_log import log

from heat_sched_plugins import exception
from heat_sched_plugins.db import TICKET_HINT, move_rejections, pending_guests
from heat_sched_plugins.filters import (
    domain_replica,
    filter_request,
    finished_moves,
    host_selection,
    nova_layouts,
    nova_scheduler_hooks,
    numa_guard,
    publish_tasks,
)
from heat_sched_plugins.filters.protocols import HostState, RequestSpec
from heat_sched_plugins.filters.state_cache import FilterStateCache

LOG = log.getLogger(__name__)


class PlacementTicketFilter(filters.BaseHostFilter):
    """Boot members on their assigned hosts; apply their policies to moves.

    It must be the last enabled filter, because it returns a single host for a
    member. Other servers are only kept out of exclusive domains.
    """

    def __init__(self) -> None:
        self._state_cache = FilterStateCache(
            finished_moves.record_finished_moves, domain_replica
        )
        self._weight_handler = weights.HostWeightHandler()
        weigher_classes = self._weight_handler.get_matching_classes(
            nova.conf.CONF.filter_scheduler.weight_classes
        )
        self._weighers = [weigher_class() for weigher_class in weigher_classes]
        nova_scheduler_hooks.install_hooks(self._needs_all_candidates)
        publish_tasks.PUBLISHER.start()

    def filter_all(
        self, hosts: Iterable[HostState], spec: RequestSpec
    ) -> Iterable[HostState]:
        """Return the hosts that the requested server may use."""
        if _is_rebuild(spec):
            return hosts
        self._state_cache.start_refresh_thread()
        try:
            return self._filter_hosts(list(hosts), spec)
        except exception.HeatSchedError as error:
            LOG.warning(
                'Server %s cannot be scheduled: %s', spec.instance_uuid, error
            )
            return []

    def _needs_all_candidates(self, spec: RequestSpec) -> bool:
        """The domain that a member needs may be past Placement's limit."""
        return spec.get_scheduler_hint(TICKET_HINT) is not None or (
            _is_move(spec)
            and self._state_cache.may_be_member(spec.instance_uuid)
        )

    def _filter_hosts(
        self, hosts: list[HostState], spec: RequestSpec
    ) -> Sequence[HostState]:
        ticket = spec.get_scheduler_hint(TICKET_HINT)
        moving_uuid = spec.instance_uuid if _is_move(spec) else None
        domains, root_stack_id, is_released = self._state_cache.get_state(
            moving_uuid, ticket is not None
        )
        if is_released:
            LOG.warning(
                'Server %s was released by its lease. Only a stack update can '
                'unshelve it.',
                moving_uuid,
            )
            return []
        if (
            moving_uuid
            and self._state_cache.is_membership_unknown
            and filter_request.is_in_exclusive_domain(moving_uuid, domains)
        ):
            raise exception.ServiceUnavailable(
                'It is in an exclusive domain, and the heat-sched database is '
                'unreachable.'
            )
        if (
            moving_uuid or ticket is None
        ) and nova_layouts.has_layout_requests(spec):
            pending = self._state_cache.read_if_available(
                pending_guests.list_by_host
            )
            hosts = numa_guard.filter_hosts(hosts, spec, pending or {})
            if moving_uuid and root_stack_id and not hosts:
                move_rejections.record_rejection(
                    moving_uuid,
                    root_stack_id,
                    'planned servers need the NUMA nodes or PCI devices of '
                    'the last hosts.',
                )
        if moving_uuid and root_stack_id:
            rank_hosts = functools.partial(self._rank_hosts, spec)
            return host_selection.filter_hosts_for_move(
                moving_uuid,
                root_stack_id,
                hosts,
                domains,
                rank_hosts,
                functools.partial(nova_scheduler_hooks.set_host_order, spec),
            )
        if ticket is not None and not moving_uuid:
            return host_selection.filter_hosts_for_boot(
                str(ticket), spec, hosts, domains
            )
        # This includes a former member, whose spec still has its ticket.
        return filter_request.filter_non_member_hosts(hosts, domains)

    def _rank_hosts(
        self, spec: RequestSpec, hosts: Sequence[HostState]
    ) -> list[HostState]:
        """Return the hosts in the order of Nova's weighers, best first."""
        weighed_hosts = self._weight_handler.get_weighed_objects(
            self._weighers, hosts, spec
        )
        return [weighed_host.obj for weighed_host in weighed_hosts]


def _is_rebuild(spec: RequestSpec) -> bool:
    # Nova marks a rebuild with a scheduler hint. A user can forge that hint,
    # but cannot set force_hosts.
    return bool(utils.request_is_rebuild(spec) and spec.force_hosts)


def _is_move(spec: RequestSpec) -> bool:
    """Return whether the request is for a move and not for a first boot.

    Nova's conductor sets ``requested_destination.cell`` for moves only. The
    value is None for a resize to a named host in any cell.
    """
    if 'requested_destination' not in spec:
        return False
    return 'cell' in (spec.requested_destination or ())
