"""The adapter that publishes the configuration of Nova's scheduler.

``tests/unit/filters/test_nova_compatibility.py`` lists each API that is used.
"""

import nova.conf
from nova import context, objects
from nova.scheduler import request_filter

from heat_sched_plugins.db import published_documents
from heat_sched_plugins.model.scheduler_rules import SchedulerRules


def read_rules() -> dict[str, object]:
    """Return the fields of ``SchedulerRules`` that this Nova release has."""
    config = nova.conf.CONF
    rules: dict[str, object] = {
        'prefilters': [
            function.__name__
            for function in request_filter.ALL_REQUEST_FILTERS
            # The ticket filter adds a prefilter of its own.
            if not function.__module__.startswith(f'{__package__}.')
        ],
        'disabled_cell_hosts': _list_disabled_cell_hosts(),
    }
    for group_name, name in SchedulerRules.list_options():
        group = config if group_name == 'DEFAULT' else config[group_name]
        if name in group:
            rules[name] = group[name]
    return rules


def publish_rules() -> None:
    """Store this scheduler's rules in the heat-sched database."""
    published_documents.publish_rules(nova.conf.CONF.host, read_rules())


def _list_disabled_cell_hosts() -> list[str]:
    """Read only the API database, so that a cell that is down is no error."""
    admin_context = context.get_admin_context()
    return sorted(
        mapping.host
        for cell in objects.CellMappingList.get_by_disabled(
            admin_context, True
        )
        for mapping in objects.HostMappingList.get_by_cell_id(
            admin_context, cell.id
        )
    )
