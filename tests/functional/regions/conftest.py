"""The tests in this directory share a sandbox with two regions.

Each module must have the marker ``own_sandbox``.
"""

from pathlib import Path

import pytest


@pytest.fixture(scope='package')
def sandbox_fixture(request, tmp_path_factory):
    """Yield the ``SandboxFixture`` of the first region."""
    from tests.fixtures import shared_sandbox

    with shared_sandbox.run_sandbox(
        tmp_path_factory.mktemp('regions'),
        production=False,
        heat_python=request.config.getoption('heat_python'),
        cloud_file=Path(__file__).with_name('cloud.yaml'),
        with_region=True,
    ) as fixture:
        yield fixture


@pytest.fixture(scope='package')
def second_sandbox_fixture(sandbox_fixture):
    """Return the ``SandboxFixture`` of the second region."""
    from tests.fixtures.shared_sandbox import SandboxFixture

    return SandboxFixture(sandbox_fixture.sandbox.regions[1])


@pytest.fixture
def second_cloud(cloud, second_sandbox_fixture):
    """Yield the ``CloudFixture`` of the second region."""
    from heat_sched_plugins.sandbox import lifecycle
    from tests.fixtures.cloud_fixture import CloudFixture

    lifecycle.apply_config_overrides(second_sandbox_fixture.sandbox, {})
    with CloudFixture(second_sandbox_fixture) as fixture:
        yield fixture
