"""Requests from Heat to nova-scheduler for the compute nodes' NUMA layouts.

Every boot and delete changes a layout, so a stored copy would be stale. Heat
inserts a request instead, and a scheduler reads the cells after it has seen
the request. A request can also probe planned moves with Nova's filters. The
keys of the documents are a stored format.
"""

import contextlib
import datetime
import json
import zlib
from collections.abc import Collection, Iterator
from typing import Any, NotRequired, TypedDict

import tenacity
from oslo_utils import timeutils

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import LayoutRequest

#: Seconds that Heat waits for a reply.
REPLY_TIMEOUT = 20

#: In ``rejections``, the cause that applies only to a live migration: the host
#: has another type of hypervisor than the server's, or an older version.
HYPERVISOR_CHECK = 'hypervisor check'

#: After this time, the process that inserted a request is presumed dead.
_REQUEST_TTL = datetime.timedelta(minutes=10)


class NodeLayout(TypedDict):
    """The NUMA nodes and PCI pools of one compute node, with their usage."""

    #: The fields of each of Nova's ``NUMACell`` objects.
    cells: list[dict[str, Any]]
    #: The properties of each pool; ``count`` is its number of free devices,
    #: and the optional ``used`` that of the others.
    pools: list[dict[str, Any]]
    cpu_allocation_ratio: float
    ram_allocation_ratio: float


class FitOptions(TypedDict):
    """The options of nova.conf that affect the fit of a guest."""

    #: ``[compute] packing_host_numa_cells_allocation_strategy``.
    packs_nodes: bool
    #: By the name of a ``[pci] alias``, its NUMA policy and its specs.
    aliases: dict[str, tuple[str, list[dict[str, str]]]]
    #: Whether NUMATopologyFilter is enabled.
    has_numa_filter: bool


class LayoutReply(TypedDict):
    """A scheduler's reply to one request."""

    #: By hypervisor name. The nodes of an unreachable cell are omitted.
    nodes: dict[str, NodeLayout]
    #: The requested tickets whose servers are in the usage of ``nodes``.
    claimed_tickets: list[str]
    options: FitOptions
    #: By server UUID and node UUID, the filter that rejects a probed move.
    rejections: NotRequired[dict[str, dict[str, str]]]


def request_layouts(
    node_names: Collection[str] | None,
    tickets: Collection[str],
    destinations: dict[str, list[str]] | None = None,
) -> LayoutReply | None:
    """Return a scheduler's reply, or None after REPLY_TIMEOUT.

    :param node_names: the hypervisors to read, or None for all.
    :param tickets: the assignments to look up for ``claimed_tickets``.
    :param destinations: the moves to probe, as in ``LayoutRequest``.
    """
    with _insert_request(node_names, tickets, destinations) as request:
        row = tenacity.Retrying(
            retry=tenacity.retry_if_not_result(bool),
            wait=tenacity.wait_exponential(0.05, max=0.2, exp_base=1.4),
            stop=tenacity.stop_after_delay(REPLY_TIMEOUT),
            retry_error_callback=lambda _state: None,
        )(
            engine.select_first_row,
            LayoutRequest,
            LayoutRequest.id == request.id,
            LayoutRequest.reply.is_not(None),
        )
    return (
        json.loads(zlib.decompress(row.reply)) if row and row.reply else None
    )


def list_open_requests() -> list[LayoutRequest]:
    """Return the requests that no scheduler has accepted."""
    return engine.select_rows(
        LayoutRequest, LayoutRequest.is_accepted.is_(False)
    )


def accept_request(request: LayoutRequest) -> bool:
    """Mark a request accepted; return False if another process has done so."""
    return engine.update_rows(
        LayoutRequest,
        LayoutRequest.id == request.id,
        LayoutRequest.is_accepted.is_(False),
        is_accepted=True,
    )


def store_reply(request: LayoutRequest, reply: LayoutReply) -> None:
    """Store the reply, unless the request has been deleted."""
    engine.update_rows(
        LayoutRequest,
        LayoutRequest.id == request.id,
        reply=zlib.compress(json.dumps(reply).encode(), 1),
    )


@contextlib.contextmanager
def _insert_request(
    node_names: Collection[str] | None,
    tickets: Collection[str],
    destinations: dict[str, list[str]] | None = None,
) -> Iterator[LayoutRequest]:
    """Insert a request. On exit, delete it and all expired requests."""
    now = timeutils.utcnow()
    request = LayoutRequest(
        node_names=None if node_names is None else list(node_names),
        tickets=list(tickets),
        destinations=destinations,
        expires_at=now + _REQUEST_TTL,
    )
    engine.replace_rows(request)
    try:
        yield request
    finally:
        engine.delete_rows(
            LayoutRequest,
            (LayoutRequest.id == request.id)
            | (LayoutRequest.expires_at < now),
        )
