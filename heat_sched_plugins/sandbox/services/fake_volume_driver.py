"""The simulated storage: a Cinder volume driver."""

from typing import Any

from cinder import context, objects
from cinder.volume import driver

from heat_sched_plugins.model.cloud import VOLUME_GB, Host
from heat_sched_plugins.sandbox import volume_backends

#: The cloud file's pools, by ``host@backend``.
POOLS: dict[str, list[Host]] = {}


class FakeVolumeDriver(driver.VolumeDriver):
    """Stores nothing, but reports capacity as thick-provisioned pools do."""

    SUPPORTS_ACTIVE_ACTIVE = True

    def _do_nothing(self, *_args: object, **_options: object) -> None:
        pass

    check_for_setup_error = _do_nothing
    create_volume = delete_volume = extend_volume = _do_nothing
    create_snapshot = delete_snapshot = _do_nothing
    create_volume_from_snapshot = create_cloned_volume = _do_nothing
    ensure_export = create_export = remove_export = _do_nothing
    terminate_connection = _do_nothing

    def clone_image(self, *_args: object, **_options: object) -> Any:
        return None, True

    def initialize_connection(self, *_args: object, **_options: object) -> Any:
        return {'driver_volume_type': 'fake', 'data': {}}

    def get_volume_stats(self, refresh: bool = False) -> dict[str, object]:
        return {
            'volume_backend_name': self.host.partition('@')[2],
            'vendor_name': 'sandbox',
            'driver_version': '1',
            'storage_protocol': 'fake',
            'pools': [_get_pool_stats(pool) for pool in POOLS[self.host]],
        }


def _get_pool_stats(pool: Host) -> dict[str, object]:
    name = volume_backends.get_pool_name(pool)
    inventory = pool.inventory[VOLUME_GB]
    volumes = objects.VolumeList.get_all_by_host(
        context.get_admin_context(), name
    )
    used = inventory.used + sum(volume.size for volume in volumes)
    return {
        'volume_backend_name': pool.name,
        **pool.capabilities,
        'pool_name': name.partition('#')[2],
        'total_capacity_gb': inventory.capacity,
        'free_capacity_gb': inventory.capacity - used,
        'provisioned_capacity_gb': used,
        'reserved_percentage': 0,
        # A pool may report thin provisioning, with the same capacity.
        'max_over_subscription_ratio': 1.0,
    }
