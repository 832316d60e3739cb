"""A dry run shows the plan or the rejection, and commits nothing."""

import json

import pytest
import yaml
from heatclient import exc

from tests.fixtures import hot


def get_placements(resources, name):
    (resource,) = [
        entry for entry in resources if entry['resource_name'] == name
    ]
    return resource['attributes']['placements']


def list_assignment_states(database):
    return [
        (row.ticket, row.state, row.host, row.traversal_id, row.superseded)
        for row in database.list_assignments()
    ]


def test_create_matches_its_dry_run(cloud, database):
    path = hot.TEMPLATES / 'partitions.yaml'
    output = cloud.run_cli(
        *('openstack', 'stack', 'create', '--dry-run', '-f', 'json'),
        *('-t', path, 'dry'),
    ).stdout
    cloud.assert_no_secret(output)
    assert not cloud.count_boots()
    database.assert_empty()

    def flatten_resources(resources):
        for entry in resources:
            yield from (
                flatten_resources(entry)
                if isinstance(entry, list)
                else [entry]
            )

    groups = [
        entry
        for entry in flatten_resources(json.loads(output)['resources'])
        if entry['resource_type'] == 'OS::Scheduler::ResourceGroup'
    ]
    (root_group,) = [
        entry for entry in groups if 'parent_resource' not in entry
    ]
    predicted = root_group['attributes']['placements']
    stack = cloud.create_stack(**hot.load_example('partitions.yaml'))
    assert predicted.keys() == stack.get_locations().keys()
    assert (
        predicted
        == stack.get_attributes(root_group['resource_name'])['placements']
    )
    nested = [
        group['attributes']['placements']
        for group in groups
        if group is not root_group
    ]
    assert sorted(path for entry in nested for path in entry) == sorted(
        predicted
    )


def test_infeasible_dry_run_is_rejected(cloud, database):
    cloud.configure_hosts([{}] * 2)
    with pytest.raises(exc.HTTPBadRequest, match=r'\bp \(.* 3 hosts'):
        cloud.get_heat_client().stacks.preview(
            stack_name='dry',
            template=yaml.safe_dump(hot.build_group_template(3)),
        )
    cloud.set_quota(instances=1)
    with pytest.raises(exc.HTTPBadRequest, match='quota'):
        cloud.get_heat_client().stacks.preview(
            stack_name='dry',
            template=yaml.safe_dump(hot.build_group_template(2)),
        )
    database.assert_empty()


def test_update_preview_keeps_existing_members(cloud, database):
    cloud.configure_hosts([{}] * 3)
    stack = cloud.create_stack(hot.build_group_template(2))
    before = stack.get_attributes('g')['placements']
    rows = list_assignment_states(database)

    def preview_update(template):
        changes = stack.heat.stacks.preview_update(
            stack.id, template=yaml.safe_dump(template)
        )
        return changes['resource_changes']

    changes = preview_update(hot.build_group_template(3))
    predicted = get_placements(changes['updated'], 'g')
    assert predicted.items() >= before.items()
    assert len({location['host'] for location in predicted.values()}) == 3
    assert not changes['replaced']
    for infeasible in (
        hot.build_group_template(4),
        hot.build_group_template(2, 'affinity'),
    ):
        with pytest.raises(exc.HTTPBadRequest, match=r'\bp\b'):
            preview_update(infeasible)

    assert list_assignment_states(database) == rows
    assert not database.get_placeholder_usage()
    assert stack.get_attributes('g')['placements'] == before
    stack.update(hot.build_group_template(3))
    assert stack.get_attributes('g')['placements'] == predicted
