"""Racks that have the same name in two zones."""

import sqlalchemy as sa

from heat_sched_plugins.db.models import Plan
from tests.fixtures.hot import (
    build_group,
    build_policy,
    build_servers,
    build_template,
)


def test_rack_affinity_stays_in_one_zone(cloud, database):
    # Nova's weighers and the planner both prefer the large hosts.
    first, second, other_zone_host = cloud.configure_hosts(
        [
            {'zone': 'az1', 'rack': 'r1'},
            {'zone': 'az1', 'rack': 'r1', 'vcpus': 2, 'ram': 2048},
            {'zone': 'az2', 'rack': 'r1'},
        ]
    )
    stack = cloud.create_stack(
        build_template(
            g=build_group(),
            together=build_policy('g', 'affinity', level='rack'),
            apart=build_policy('g', 'anti-affinity'),
            **build_servers(2),
        )
    )
    assert set(stack.get_hosts().values()) == {first, second}

    config = '--config-file', cloud.sandbox.get_config_file('heat')
    doctor = cloud.run_cli(
        'heat-sched', 'doctor', '-f', 'value', *config, check=False
    )
    assert 'r1 is in more than one zone' in doctor.stdout

    server_id = stack.get_locations()['s0'].id
    source_host = cloud.get_location(server_id).host
    assert (
        cloud.migrate_server(server_id, host=other_zone_host).host
        == source_host
    )

    # A plan of an earlier release has no levels until reconcile adds them.
    document = sa.func.json_remove(Plan.document, '$.nested_levels')
    cloud.execute_sql('ledger', sa.update(Plan).values(document=document))
    cloud.run_cli('heat-sched', 'reconcile', *config)
    (plan,) = database.list_rows(Plan)
    assert plan.document['nested_levels'] == ['zone', 'rack']
    assert (
        cloud.migrate_server(server_id, host=other_zone_host).host
        == source_host
    )

    cloud.migrate_server(server_id, host=other_zone_host, force=True)
    assert stack.get_attributes('together')['satisfied'] is False
