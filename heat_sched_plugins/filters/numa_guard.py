"""Keep other guests off the NUMA nodes and devices that plans depend on.

A placeholder allocation keeps a host's totals, but no node or device.
"""

from collections.abc import Mapping, Sequence

from oslo_log import log

from heat_sched_plugins.db import layout_conversion, pending_guests
from heat_sched_plugins.db.models import Assignment
from heat_sched_plugins.filters import nova_layouts
from heat_sched_plugins.filters.protocols import HostState, RequestSpec

LOG = log.getLogger(__name__)


def filter_hosts(
    hosts: Sequence[HostState],
    spec: RequestSpec,
    pending_by_host: Mapping[str, Sequence[Assignment]],
) -> list[HostState]:
    """Return the hosts on which the guest displaces no planned server.

    :param pending_by_host: the result of ``pending_guests.list_by_host``.
    """
    claims = nova_layouts.read_claims(
        [
            row.physical_id
            for host in hosts
            for row in pending_by_host.get(host.nodename, ())
            if row.physical_id
        ]
    )
    remaining = []
    for host in hosts:
        unclaimed = [
            row
            for row in pending_by_host.get(host.nodename, ())
            if not claims.get(row.physical_id or '')
        ]
        if unclaimed and _displaces_servers(host, spec, unclaimed):
            LOG.info(
                'Server %s cannot use %s: planned servers need its NUMA nodes '
                'or PCI devices.',
                spec.instance_uuid,
                host.nodename,
            )
        else:
            remaining.append(host)
    return remaining


def _displaces_servers(
    host: HostState, spec: RequestSpec, assignments: Sequence[Assignment]
) -> bool:
    options = nova_layouts.get_fit_options()
    before, after = (
        pending_guests.project_claims(
            layout_conversion.build_hardware(layout, options),
            assignments,
            layout_conversion.get_pci_aliases(options),
        )
        for layout in nova_layouts.predict_layouts(host, spec)
    )
    return len(after.order) < len(before.order)
