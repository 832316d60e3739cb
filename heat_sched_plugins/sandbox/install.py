"""The steps of the installation guide, as the sandbox performs them."""

import sys
from pathlib import Path

import yaml

import heat_sched_plugins
from heat_sched_plugins.model.cloud import ZONE, Cloud
from heat_sched_plugins.sandbox import processes, volume_backends
from heat_sched_plugins.sandbox.config import Sections, build_filter_options
from heat_sched_plugins.sandbox.state import LEASE_MANAGER, Sandbox

_PLUGIN_DIR = Path(heat_sched_plugins.__file__).parent / 'resources/plugin_dir'


def build_plugin_config(
    sandbox: Sandbox, cloud: Cloud, project: str
) -> Sections:
    """Return the options that an operator adds to a project."""
    database_url = sandbox.get_database_url('ledger')
    sections: Sections = {'heat_sched_database': {'connection': database_url}}
    match project:
        case 'heat':
            return sections | {
                'DEFAULT': {'plugin_dirs': _PLUGIN_DIR},
                'heat_sched': {
                    **_build_topology_options(cloud),
                    'notice_seconds': 3,
                },
            }
        case 'nova':
            policy_file = sandbox.get_policy_file('nova')
            return sections | {
                'filter_scheduler': build_filter_options(
                    sandbox,
                    cloud,
                    'heat_sched_plugins.filters.nova.PlacementTicketFilter',
                ),
                'keystone_authtoken': {
                    'service_token_roles': 'service',
                    'service_token_roles_required': True,
                },
                'oslo_policy': {'policy_file': policy_file},
            }
        case 'cinder':
            return sections | {
                'DEFAULT': {
                    # Cinder matches class names, not entry point names.
                    'scheduler_default_filters': 'AvailabilityZoneFilter,'
                    'CapacityFilter,CapabilitiesFilter,PlacementTicketFilter'
                }
            }
    return {}


def sync_database(sandbox: Sandbox) -> None:
    """Create the heat-sched database with ``heat-sched db sync``."""
    program = Path(sys.executable).with_name('heat-sched')
    config_file = sandbox.get_config_file('heat')
    command: list[str | Path] = [program, 'db', 'sync']
    command += ['--config-file', config_file]
    processes.run_command(sandbox, 'db-sync', command)


def start_lease_manager(sandbox: Sandbox) -> None:
    """Start ``heat-sched reconcile --leases``, with a one-second period."""
    # It uses Heat's RPC API, so it must run with the same release of Heat.
    python = Path(sandbox.heat_python or sys.executable)
    command: list[str | Path] = [python.with_name('heat-sched'), 'reconcile']
    command += ['--leases', '--every', '1']
    command += ['--config-file', sandbox.get_config_file('heat')]
    processes.spawn_process(sandbox, LEASE_MANAGER, command)


def allow_requested_destination(sandbox: Sandbox, heat_user_id: str) -> None:
    """Allow a boot request with Heat's service token to specify a host."""
    rule = f'rule:context_is_admin or service_user_id:{heat_user_id}'
    sandbox.get_policy_file('nova').write_text(
        yaml.safe_dump({'compute:servers:create:requested_destination': rule})
    )


def _build_topology_options(cloud: Cloud) -> dict[str, object]:
    backend_domains = []
    for pools in volume_backends.group_pools_by_backend(cloud).values():
        for pool in pools:
            if domains := [
                f'{level}={domain}'
                for level, domain in pool.domains.items()
                if level != ZONE  # Cinder reports the zone.
            ]:
                pool_name = volume_backends.get_pool_name(pool)
                backend_domains.append(' '.join([pool_name, *domains]))
    # The metadata key of a level would reveal domain names to project members.
    hidden_keys = {*cloud.all_levels, 'availability_zone'}
    metadata_keys = {key for host in cloud.hosts for key in host.metadata}
    return {
        'levels': ','.join(cloud.levels),
        'cross_levels': ','.join(cloud.cross_levels),
        'readable_metadata': ','.join(sorted(metadata_keys - hidden_keys)),
        'links': [
            f'{level}:{domain}={bandwidth}'
            for (level, domain), bandwidth in cloud.links.items()
        ],
        'volume_backend_domains': backend_domains,
    }
