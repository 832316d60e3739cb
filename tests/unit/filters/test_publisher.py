"""The publisher survives a database outage and the fork of a worker."""

import pytest

from tests.unit.filters.scripts import run_script


@pytest.mark.parametrize('backend', ['threading', 'eventlet'])
def test_only_parent_publishes_after_outage_and_fork(backend):
    pytest.importorskip(backend)

    results = run_script('publisher_scenario', backend)

    assert not results['child inherits held lock']
    assert not results['child publishes']
    assert results['parent run count'] > 3
