"""Cinder's names for the volume backends of a cloud file."""

from heat_sched_plugins.model.cloud import Cloud, Host, Kind


def get_pool_name(pool: Host) -> str:
    """Return ``host@backend#pool``; a missing part repeats its predecessor."""
    service_name, _, pool_name = pool.name.partition('#')
    host, _, backend = service_name.partition('@')
    return f'{host}@{backend or host}#{pool_name or backend or host}'


def group_pools_by_backend(cloud: Cloud) -> dict[str, list[Host]]:
    """Return the cloud's volume pools by ``host@backend``."""
    pools_by_backend: dict[str, list[Host]] = {}
    for pool in cloud.hosts:
        if pool.kind is Kind.VOLUME:
            backend = get_pool_name(pool).partition('#')[0]
            pools_by_backend.setdefault(backend, []).append(pool)
    return pools_by_backend
