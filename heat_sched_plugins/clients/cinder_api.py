"""The Cinder requests that need the admin role.

All functions translate client errors as ``translate_api_errors`` does.
"""

import contextlib
from collections.abc import Iterator

from cinderclient import exceptions as cinder_errors
from oslo_utils import uuidutils

from heat_sched_plugins.clients import api_errors, factory, sessions
from heat_sched_plugins.clients.base import (
    CINDER_MICROVERSION,
    CinderClient,
    CinderVolume,
)

_BASE_VERSION = '3.0'


def get_volume(volume_id: str) -> CinderVolume | None:
    """Return a volume of any project, or None if it does not exist."""
    # The ID may be user input, which must not set an admin request's path.
    if uuidutils.is_uuid_like(volume_id):
        with (
            _open_client() as cinder,
            contextlib.suppress(cinder_errors.NotFound),
        ):
            return cinder.volumes.get(volume_id)
    return None


def get_volume_type_specs(type_id: str) -> dict[str, str]:
    """Return a volume type's extra specs, which members mostly cannot read."""
    with _open_client() as cinder:
        volume_type = cinder.volume_types.get(type_id)
    return dict(volume_type.to_dict().get('extra_specs') or {})


def list_volume_types() -> dict[str, dict[str, str]]:
    """Return the extra specs of each public or private type, by its name."""
    with _open_client(_BASE_VERSION) as cinder:
        volume_types = cinder.volume_types.list(is_public=None)
    return {
        volume_type.name: volume_type.to_dict().get('extra_specs') or {}
        for volume_type in volume_types
    }


@contextlib.contextmanager
def _open_client(version: str = CINDER_MICROVERSION) -> Iterator[CinderClient]:
    with api_errors.translate_api_errors('Cinder'):
        yield factory.create_cinder_client(
            sessions.get_session(), sessions.get_settings(), version
        )
