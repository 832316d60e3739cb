"""The tests in this directory share a sandbox that runs ``cloud.yaml``.

Each module must have the marker ``own_sandbox``.
"""

from pathlib import Path

import pytest


@pytest.fixture(scope='package')
def sandbox_fixture(request, tmp_path_factory):
    """Yield the ``SandboxFixture`` of the cloud with two cells."""
    from tests.fixtures import shared_sandbox

    with shared_sandbox.run_sandbox(
        tmp_path_factory.mktemp('cells'),
        production=False,
        heat_python=request.config.getoption('heat_python'),
        cloud_file=Path(__file__).with_name('cloud.yaml'),
    ) as fixture:
        yield fixture
