"""The members and the implicit and relaxed policies of a request."""

import pytest
import yaml

from heat_sched_plugins import cloudfile
from heat_sched_plugins.exception import InvalidInput
from heat_sched_plugins.model.request import PolicyOrigin
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks import member_specs
from heat_sched_plugins.stacks.request_builder import (
    RELAXED_HARD_POLICY_WEIGHT,
    RequestBuilder,
)
from tests.fixtures import hot
from tests.fixtures.shared_sandbox import CLOUD_FILE

CLOUD, CATALOG = cloudfile.load(CLOUD_FILE)
PORT = hot.build_resource('OS::Neutron::Port', network='private')
UNKNOWN_VALUE = hot.get_attr('port', 'name')


@pytest.fixture
def load_builder(tmp_path):
    """Return a function that reads resources, with the group ``g`` added."""

    def load_resources(**resources):
        path = tmp_path / 'stack.yaml'
        template = hot.build_template(g=hot.build_group(), **resources)
        path.write_text(yaml.safe_dump(template))
        return RequestBuilder(
            offline_plan.load_stack_tree(str(path)),
            CLOUD.all_levels,
            offline_plan.CatalogNameResolver(CATALOG),
        )

    return load_resources


def build_hinted_server(hint, name):
    hints = {hint: hot.get_resource(name)}
    return hot.build_server('g', scheduler_hints=hints)


def test_policies_have_stored_names_and_origins(load_builder):
    builder = load_builder(
        p=hot.build_policy('g', 'spread'),
        own=hot.build_resource('OS::Scheduler::ServerGroup'),
        nova=hot.build_resource('OS::Nova::ServerGroup'),
        a=build_hinted_server('group', 'nova'),
        b=build_hinted_server('group', 'nova'),
        c=build_hinted_server('same_host', 'a'),
        source=hot.build_volume(),
        clone=hot.build_volume(source_volid=hot.get_resource('source')),
        attachment=hot.build_attachment('a', 'clone'),
    )
    request = builder.build_request(builder.members, CLOUD)
    assert {policy.path: policy.origin for policy in request.policies} == {
        'p': PolicyOrigin.POLICY_RESOURCE,
        'own': PolicyOrigin.SERVER_GROUP_RESOURCE,
        'Nova server group nova': PolicyOrigin.NOVA_SERVER_GROUP,
        'the same_host hint of c to a': PolicyOrigin.SCHEDULER_HINT,
        'the source of clone': PolicyOrigin.VOLUME_SOURCE,
        'the zone of a and clone': PolicyOrigin.VOLUME_ATTACHMENT,
    }


@pytest.mark.parametrize('tracked', [[], ['v']])
def test_unconstrained_volume_is_included_only_if_tracked(
    load_builder, tracked
):
    builder = load_builder(
        s=hot.build_server('g', availability_zone='az1'),
        v=hot.build_volume(availability_zone='az1'),
        attachment=hot.build_attachment('s', 'v'),
    )
    request = builder.build_request(builder.members, CLOUD, tracked=tracked)
    assert list(request.members) == ['s', *tracked]
    assert not request.policies


def test_partial_request_relaxes_policies_that_need_more_members(load_builder):
    builder = load_builder(
        s=hot.build_server('g'),
        apart=hot.build_policy('g', 'anti-affinity'),
        survive=hot.build_policy('g', 'survive', keep=2),
    )
    request = builder.build_request(builder.members, CLOUD, is_partial=True)
    assert {
        policy.path: policy.weight
        for policy in request.policies
        if policy.soft
    } == {'survive': RELAXED_HARD_POLICY_WEIGHT}


def test_unresolved_policy_makes_its_members_provisional(load_builder):
    builder = load_builder(
        port=PORT,
        s=hot.build_server('g'),
        p=hot.build_policy('g', 'spread', level=UNKNOWN_VALUE),
    )
    assert builder.definitions.unresolved == {'p': 'g'}
    assert builder.is_provisional('s')
    with pytest.raises(InvalidInput, match='policy p '):
        builder.require_resolved('s')


def test_unknown_flavor_is_substituted_with_a_warning(load_builder):
    builder = load_builder(port=PORT, s=hot.build_server('g', UNKNOWN_VALUE))
    assert builder.members['s'].flavor is member_specs.UNKNOWN_FLAVOR
    (warning,) = builder.get_warnings()
    assert warning.startswith('s ')
