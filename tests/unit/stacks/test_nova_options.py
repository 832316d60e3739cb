"""How Nova's zone options and hint filters change a request."""

import dataclasses

import pytest
import yaml

from heat_sched_plugins import cloudfile
from heat_sched_plugins.model.scheduler_rules import SchedulerRules
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks.request_builder import RequestBuilder
from tests.fixtures import hot
from tests.fixtures.shared_sandbox import CLOUD_FILE

CLOUD, CATALOG = cloudfile.load(CLOUD_FILE)


@pytest.fixture
def build_request(tmp_path):
    """Return a function that builds a request under the given rules."""

    def build_from_resources(rules, **resources):
        path = tmp_path / 'stack.yaml'
        template = hot.build_template(g=hot.build_group(), **resources)
        path.write_text(yaml.safe_dump(template))
        builder = RequestBuilder(
            offline_plan.load_stack_tree(str(path)),
            CLOUD.all_levels,
            offline_plan.CatalogNameResolver(CATALOG),
        )
        cloud = dataclasses.replace(CLOUD, rules=rules)
        return builder.build_request(builder.members, cloud)

    return build_from_resources


@pytest.mark.parametrize(
    ('default_zone', 'expected_zone'),
    [('az1', 'az1'), ('nova', None), ('missing', None), (None, None)],
)
def test_default_zone_confines_servers_that_select_none(
    build_request, default_zone, expected_zone
):
    request = build_request(
        SchedulerRules(default_schedule_zone=default_zone),
        plain=hot.build_server('g'),
        explicit=hot.build_server('g', availability_zone='az2'),
        volume=hot.build_volume('g'),
        zones=hot.build_group(),
        policy=hot.build_policy('zones', 'spread', level='zone'),
        spread=hot.build_server('zones'),
    )

    assert {path: m.zone for path, m in request.members.items()} == {
        'plain': expected_zone,
        'explicit': 'az2',
        'volume': None,
        'spread': None,
    }


@pytest.mark.parametrize(
    ('rules', 'is_soft'),
    [
        (SchedulerRules(cross_az_attach=True), True),
        (SchedulerRules(cross_az_attach=False), False),
        (None, False),
    ],
)
def test_attachment_is_hard_unless_nova_attaches_across_zones(
    build_request, rules, is_soft
):
    request = build_request(
        rules,
        s=hot.build_server('g'),
        v=hot.build_volume(),
        attachment=hot.build_attachment('s', 'v'),
    )

    assert [policy.soft for policy in request.policies] == [is_soft]


@pytest.mark.parametrize(
    ('rules', 'expected_types'),
    [
        (SchedulerRules(enabled_filters=('SameHostFilter',)), {'affinity'}),
        (SchedulerRules(), set()),
        (None, {'affinity', 'anti-affinity'}),
    ],
)
def test_hint_applies_only_with_its_filter(
    build_request, rules, expected_types
):
    hints = {
        'same_host': hot.get_resource('a'),
        'different_host': hot.get_resource('b'),
    }
    request = build_request(
        rules,
        a=hot.build_server('g'),
        b=hot.build_server('g'),
        c=hot.build_server('g', scheduler_hints=hints),
    )

    assert {policy.type for policy in request.policies} == expected_types
