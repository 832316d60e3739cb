"""The PCI requests of a server's ports, and its stage in the create order."""

import pytest
import yaml

from heat_sched_plugins import cloudfile, planning
from heat_sched_plugins.model.numa import PciPolicy, PciRequest
from heat_sched_plugins.operations import offline_plan
from heat_sched_plugins.stacks.request_builder import RequestBuilder
from tests.fixtures import hot
from tests.fixtures.hot import build_resource, build_server, get_resource

CLOUD, CATALOG = cloudfile.load(hot.TEMPLATES / 'clouds/nfv.yaml')
VNIC_TYPE = 'binding:vnic_type'


def load_builder(path):
    return RequestBuilder(
        offline_plan.load_stack_tree(str(path)),
        CLOUD.all_levels,
        offline_plan.CatalogNameResolver(CATALOG),
    )


@pytest.fixture
def load_members(tmp_path):
    def load_resources(**resources):
        path = tmp_path / 'stack.yaml'
        template = hot.build_template(g=hot.build_group(), **resources)
        path.write_text(yaml.safe_dump(template))
        return load_builder(path).members

    return load_resources


def build_port(network, vnic_type, **properties):
    properties[VNIC_TYPE] = vnic_type
    return build_resource('OS::Neutron::Port', network=network, **properties)


def test_ports_request_devices_by_physical_network(load_members):
    ports = {
        'normal': build_port('data', 'normal'),
        'vf': build_port(
            'data', 'direct', value_specs={'numa_affinity_policy': 'preferred'}
        ),
        'pf': build_port(get_resource('provider'), 'direct-physical'),
        'hidden': build_port(get_resource('tenant'), 'direct'),
    }
    networks = [{'port': get_resource(name)} for name in ports]
    networks.append(
        {'network': 'data', 'port_extra_properties': {VNIC_TYPE: 'macvtap'}}
    )
    member = load_members(
        **ports,
        provider=build_resource(
            'OS::Neutron::ProviderNet',
            network_type='flat',
            physical_network='physnet2',
        ),
        tenant=build_resource('OS::Neutron::Net'),
        s=build_server('g', 'nfv', networks=networks),
    )['s']
    assert member.pci_requests == (
        PciRequest('physnet:physnet1', policy=PciPolicy.PREFERRED),
        PciRequest('physnet-pf:physnet2'),
        PciRequest('physnet:physnet1'),
    )
    physical_function, hidden = member.unmodeled_requirements
    assert 'port pf' in physical_function
    assert 'port hidden' in hidden


@pytest.mark.parametrize(
    'specs', [{'trusted': False}, {'binding:profile': {'trusted': 'true'}}]
)
def test_trusted_mode_is_unmodeled(load_members, specs):
    member = load_members(
        nic=build_port('data', 'direct', value_specs=specs),
        s=build_server('g', 'nfv', networks=[{'port': get_resource('nic')}]),
    )['s']
    assert member.pci_requests == (PciRequest('physnet:physnet1'),)
    (requirement,) = member.unmodeled_requirements
    assert 'trusted' in requirement


def test_stages_follow_dependencies_across_nested_stacks(load_members):
    server = build_server('g', 'nfv')
    members = load_members(
        first=server,
        unrelated=server,
        link=build_resource('OS::Heat::None') | {'depends_on': 'first'},
        many=hot.build_heat_resource_group(2, server) | {'depends_on': 'link'},
        last=server | {'depends_on': 'many'},
    )
    assert {path: m.create_stage for path, m in members.items()} == {
        'first': 0,
        'unrelated': 0,
        'many/0': 1,
        'many/1': 1,
        'last': 2,
    }


def test_nfv_recipe_avoids_the_host_without_a_suitable_node():
    builder = load_builder(hot.TEMPLATES / 'nfv.yaml')
    request = builder.build_request(builder.members, CLOUD)
    outcome = planning.plan(request, CLOUD)
    assert set(outcome.result.placements.values()) == {'h2', 'h3'}
    assert outcome.assessment.warnings == ()
