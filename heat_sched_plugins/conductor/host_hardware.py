"""Add the hosts' current NUMA nodes and PCI devices to a cloud snapshot."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from oslo_log import log

from heat_sched_plugins.db import (
    layout_conversion,
    layout_requests,
    pending_guests,
    published_documents,
)
from heat_sched_plugins.db.models import AssignmentState
from heat_sched_plugins.model.cloud import Cloud, Kind
from heat_sched_plugins.model.numa import Hardware, PciPolicy

LOG = log.getLogger(__name__)


class HardwareSnapshot(NamedTuple):
    """The state of each compute node; the default is unknown for all."""

    hardware_by_host: Mapping[str, Hardware] = {}
    pci_aliases: Mapping[str, PciPolicy] = {}

    def apply_to_cloud(self, cloud: Cloud) -> Cloud:
        """Return ``cloud`` with ``Host.hardware`` and ``pci_aliases`` set."""
        if not self.hardware_by_host:
            return cloud
        hosts = tuple(
            dataclasses.replace(
                host, hardware=self.hardware_by_host.get(host.name)
            )
            if host.kind is Kind.SERVER
            else host
            for host in cloud.hosts
        )
        return dataclasses.replace(
            cloud, hosts=hosts, pci_aliases=self.pci_aliases
        )


def read_hardware(root_stack_id: str | None) -> HardwareSnapshot:
    """Ask Nova's scheduler for the state of all compute nodes.

    :param root_stack_id: the stack that is being planned, or '' for a new one.
        The servers that are being created, and those that other stacks have
        planned, count as usage. With None, only Nova's claims do.
    """
    if published_documents.get_scheduler_rules() is None:
        return HardwareSnapshot()
    pending = {} if root_stack_id is None else pending_guests.list_by_host()
    tickets = [row.ticket for rows in pending.values() for row in rows]
    reply = layout_requests.request_layouts(None, tickets)
    if reply is None:
        LOG.warning(
            'No nova-scheduler reported the NUMA layouts within %d seconds.',
            layout_requests.REPLY_TIMEOUT,
        )
        return HardwareSnapshot()
    pci_aliases = layout_conversion.get_pci_aliases(reply['options'])
    claimed_tickets = set(reply['claimed_tickets'])
    hardware_by_host = {}
    for name, layout in reply['nodes'].items():
        unclaimed = [
            row
            for row in pending.get(name, ())
            if row.ticket not in claimed_tickets
            and (
                row.root_stack_id != root_stack_id
                or row.state is AssignmentState.ACQUIRED
            )
        ]
        hardware_by_host[name] = pending_guests.project_claims(
            layout_conversion.build_hardware(layout, reply['options']),
            unclaimed,
            pci_aliases,
        ).hardware
    return HardwareSnapshot(hardware_by_host, pci_aliases)
