"""Decide whether a request to Nova names the planned availability zone."""

from heat_sched_plugins import conf
from heat_sched_plugins.db import published_documents


def must_send_zone() -> bool:
    """Return whether to send the zone, which pins the server to it.

    Nova would otherwise apply its default zone, and reject a planned host in
    another one.
    """
    if conf.CONF.pin_zone:
        return True
    rules = published_documents.get_scheduler_rules()
    return bool(rules and rules.default_schedule_zone)
