"""Run Cinder's filter on SQLite, and print the results as JSON."""

import json
import sys
import types

from tests.unit.filters.import_recorder import record_imports


def main(directory):
    results = {'imports': record_imports('cinder')}

    from oslo_config import cfg

    from heat_sched_plugins import conf
    from heat_sched_plugins.db import TICKET_HINT, engine, migrations
    from heat_sched_plugins.db.models import AssignmentState
    from heat_sched_plugins.filters.cinder import PlacementTicketFilter
    from heat_sched_plugins.model.cloud import Kind
    from tests.unit.filters.builders import build_assignment

    def filter_pools(ticket, volume_id='volume', project_id='project'):
        pools = [
            types.SimpleNamespace(backend_id=name) for name in ('a1', 'b1')
        ]
        properties = {
            'scheduler_hints': ticket and {TICKET_HINT: ticket},
            'request_spec': {'volume_id': volume_id},
            'context': types.SimpleNamespace(project_id=project_id),
        }
        allowed = PlacementTicketFilter().filter_all(pools, properties)
        return [pool.backend_id for pool in allowed]

    assignment = build_assignment(
        kind=Kind.VOLUME, state=AssignmentState.ACQUIRED
    )
    ticket = assignment.ticket
    results['no database'] = filter_pools(ticket)
    results['no ticket'] = filter_pools(None)
    cfg.CONF.set_override(
        'connection', f'sqlite:///{directory}/database', conf.DATABASE_GROUP
    )
    migrations.upgrade_schema()
    engine.replace_rows(assignment)
    results['other project'] = filter_pools(ticket, project_id='other')
    results['valid ticket'] = filter_pools(ticket)
    results['reused ticket'] = filter_pools(ticket, volume_id='other')
    print(json.dumps(results))


if __name__ == '__main__':
    main(sys.argv[1])
