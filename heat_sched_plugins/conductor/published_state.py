"""Complete a snapshot with what Nova's scheduler has published."""

import dataclasses

from heat_sched_plugins import conf
from heat_sched_plugins.db import published_documents
from heat_sched_plugins.model.cloud import Cloud


def add_published_state(cloud: Cloud) -> Cloud:
    """Return ``cloud`` with the scheduler's rules, if they are known."""
    rules = published_documents.get_scheduler_rules()
    if rules is None:
        return cloud
    if conf.CONF.pin_zone:
        # The operator lets a plan select any zone.
        rules = dataclasses.replace(rules, default_schedule_zone=None)
    return dataclasses.replace(cloud, rules=rules)
