"""Command-line options, markers and fixtures of the whole test suite."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite(
    'tests.fixtures', 'tests.functional.lifecycle_model'
)
pytest_plugins = ['tests.fixtures.pytest_fixtures']

_FUNCTIONAL_DIRECTORY = Path(__file__).with_name('functional')
_PRODUCTION_DIRECTORY = _FUNCTIONAL_DIRECTORY / 'production'

_MARKERS = (
    'functional: needs a sandbox; set on everything in tests/functional',
    'production: needs MariaDB and RabbitMQ; set on everything in '
    'tests/functional/production',
    'smoke: functional test that "make test" runs',
    'updates: functional test that "make test-updates" runs',
    'leases: functional test that "make test-leases" runs',
    'clouds: functional test that "make test-clouds" runs',
    'clusters: functional test that "make test-clusters" runs',
    'runbooks: functional test that "make test-runbooks" runs',
    'own_sandbox: starts its own sandbox, so it runs before the shared one',
    'heat_compatibility: also runs on each older supported Heat release',
    'service_conf(**text_by_project): append this text to the configuration '
    'of these projects, and restart them',
)


def pytest_addoption(parser):
    parser.addoption(
        '--heat-python',
        help="Run the sandbox's Heat with this interpreter.",
    )
    parser.addoption(
        '--production',
        action='store_true',
        help='Start the sandbox on MariaDB and RabbitMQ with two engines, and '
        'collect tests/functional/production.',
    )
    parser.addoption(
        '--with-blazar',
        action='store_true',
        help='Start the sandbox with Blazar, and run the tests that need it.',
    )
    parser.addoption(
        '--lifecycle-seed',
        type=int,
        default=0,
        help='The seed of the random steps in test_lifecycle.py.',
    )
    parser.addoption(
        '--lifecycle-rounds',
        type=int,
        default=1,
        help='The number of rounds of steps in test_lifecycle.py.',
    )


def pytest_configure(config):
    for marker in _MARKERS:
        config.addinivalue_line('markers', marker)


def pytest_ignore_collect(collection_path, config):
    if collection_path == _PRODUCTION_DIRECTORY:
        return not config.getoption('production') or None
    return None


def pytest_itemcollected(item):
    """Set the markers that follow from a test's directory."""
    if item.path.is_relative_to(_FUNCTIONAL_DIRECTORY):
        item.add_marker(pytest.mark.functional)
    if item.path.is_relative_to(_PRODUCTION_DIRECTORY):
        item.add_marker(pytest.mark.production)
