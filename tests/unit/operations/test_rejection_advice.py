"""The advice in the rejection of an invalid member works when followed."""

from tests.fixtures import hot
from tests.unit.operations.test_offline_plan import run_plan as run_plan


def test_advice_for_host_in_availability_zone_selects_that_host(run_plan):
    def build_template(zone, **resources):
        server = hot.build_server('g', availability_zone=zone)
        return hot.build_template(g=hot.build_group(), s=server, **resources)

    code, output = run_plan(build_template('az2:secret-host-10'))
    assert code != 0
    assert 'name only a zone' in str(output)
    assert 'traits or aggregate metadata' in str(output)

    for specs in ({'trait:CUSTOM_QUIET': 'required'}, {'gpu': 'a100'}):
        policy = hot.build_policy('g', 'require', specs=specs)
        code, output = run_plan(build_template('az2', p=policy))
        assert (code, output['placements']) == (0, {'s': 'secret-host-10'})
