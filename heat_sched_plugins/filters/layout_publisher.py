"""Reply to Heat's requests for the compute nodes' NUMA layouts."""

import time
from collections.abc import Collection
from typing import NamedTuple

from heat_sched_plugins.db import assignment_store, layout_requests
from heat_sched_plugins.db.layout_requests import LayoutReply, NodeLayout
from heat_sched_plugins.filters import nova_layouts, nova_move_probe

#: Seconds between two calls of ``reply_to_requests``.
POLL_INTERVAL = 0.25

_MAX_READ_ATTEMPTS = 20
_READ_RETRY_INTERVAL = 0.05


class _Claim(NamedTuple):
    node_name: str
    #: None if the claim has not started.
    is_saved: bool | None


def reply_to_requests() -> None:
    """Reply to the requests that no other scheduler has accepted."""
    requests = layout_requests.list_open_requests()
    for request in filter(layout_requests.accept_request, requests):
        reply = build_reply(request.node_names, request.tickets or ())
        if request.destinations:
            reply['rejections'] = nova_move_probe.find_rejections(
                request.destinations
            )
        layout_requests.store_reply(request, reply)


def build_reply(
    node_names: Collection[str] | None, tickets: Collection[str]
) -> LayoutReply:
    """Read the layouts, and which of the tickets' servers they include.

    A node is read again if a claim on it overlapped the read. If that
    persists, the ticket counts as unclaimed, which overstates the usage.

    :param node_names: None for all compute nodes.
    """
    layouts: dict[str, NodeLayout] = {}
    is_claimed: dict[str, bool] = {}
    for _ in range(_MAX_READ_ATTEMPTS):
        before = _read_claims(tickets)
        layouts |= nova_layouts.read_layouts(node_names)
        after = _read_claims(tickets)
        is_claimed |= {t: bool(claim.is_saved) for t, claim in before.items()}
        node_names = {
            claim.node_name
            for ticket, claim in after.items()
            if claim.is_saved is False or claim != before.get(ticket)
        }
        if not node_names:
            break
        tickets = [t for t in after if after[t].node_name in node_names]
        time.sleep(_READ_RETRY_INTERVAL)
    return {
        'nodes': layouts,
        'claimed_tickets': [t for t in is_claimed if is_claimed[t]],
        'options': nova_layouts.get_fit_options(),
    }


def _read_claims(tickets: Collection[str]) -> dict[str, _Claim]:
    rows = assignment_store.list_by_tickets(tickets) if tickets else []
    claims = nova_layouts.read_claims(
        [row.physical_id for row in rows if row.physical_id]
    )
    return {
        row.ticket: _Claim(row.host, claims.get(row.physical_id or ''))
        for row in rows
    }
