"""REST access to the OpenStack services, and the cloud snapshot.

``sessions`` and the modules that use it import Heat, so this module must not
import them: the sandbox uses constants of this package without Heat.
"""

from heat_sched_plugins.clients.base import CloudSettings
from heat_sched_plugins.clients.placement import (
    AllocationConflict,
    PlacementClient,
)
from heat_sched_plugins.clients.snapshot import SnapshotReader

__all__ = [
    'AllocationConflict',
    'CloudSettings',
    'PlacementClient',
    'SnapshotReader',
]
