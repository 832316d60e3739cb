"""The order of the tests that run on a sandbox."""

from tests.fixtures import pytest_fixtures


def pytest_collection_modifyitems(items):
    """Group tests by ``service_conf``, which minimizes service restarts.

    Tests marked ``own_sandbox`` come first, so that one pytest process never
    runs two sandboxes at once.
    """
    items.sort(
        key=lambda item: (
            item.get_closest_marker('own_sandbox') is None,
            # The tests of one directory may share such a sandbox.
            str(item.get_closest_marker('own_sandbox') and item.path.parent),
            sorted(pytest_fixtures.get_service_conf(item).items()),
        )
    )
