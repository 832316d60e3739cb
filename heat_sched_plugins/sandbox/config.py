"""Build each project's configuration, without this package's options."""

import secrets
import sys
from pathlib import Path

from heat_sched_plugins.model.cloud import DEFAULT_ZONE, ZONE, Cloud
from heat_sched_plugins.sandbox import hardware, relay, volume_backends
from heat_sched_plugins.sandbox.state import LOOPBACK, Sandbox

#: Options by section. A list value is a multi-valued option.
Sections = dict[str, dict[str, object]]

#: Nova's default filters, and four in-tree filters that many clouds enable.
NOVA_FILTERS = (
    'ComputeFilter',
    'ComputeCapabilitiesFilter',
    'ImagePropertiesFilter',
    'ServerGroupAntiAffinityFilter',
    'ServerGroupAffinityFilter',
    'AggregateInstanceExtraSpecsFilter',
    'AggregateMultiTenancyIsolation',
    'SameHostFilter',
    'DifferentHostFilter',
)
_BLAZAR_FILTER = 'blazarnova.scheduler.filters.blazar_filter.BlazarFilter'
_VOLUME_DRIVER = f'{__package__}.services.fake_volume_driver.FakeVolumeDriver'

_OVERRIDE_HEADER = '# Added at the last restart.\n'


def merge_sections(base: Sections, overrides: Sections) -> Sections:
    """Return ``base`` with the options of ``overrides`` added."""
    return {
        section: base.get(section, {}) | overrides.get(section, {})
        for section in base | overrides
    }


def render_sections(sections: Sections) -> str:
    """Return the sections in oslo.config's INI format."""
    lines = []
    for section, options in sections.items():
        lines.append(f'[{section}]')
        for option, values in options.items():
            for value in values if isinstance(values, list) else [values]:
                lines.append(f'{option} = {value}'.replace('$', '$$'))
        lines.append('')
    return '\n'.join([*lines, ''])


def get_override(sandbox: Sandbox, project: str) -> str:
    """Return the text that ``set_override`` appended to a configuration."""
    return (
        sandbox.get_config_file(project)
        .read_text()
        .partition(_OVERRIDE_HEADER)[2]
    )


def set_override(sandbox: Sandbox, project: str, text: str) -> None:
    """Replace the override text at the end of a project's configuration."""
    path = sandbox.get_config_file(project)
    path.write_text(
        path.read_text().partition(_OVERRIDE_HEADER)[0]
        + _OVERRIDE_HEADER
        + text
    )


def get_packaged_file(project: str, name: str = 'api-paste.ini') -> Path:
    """Return the path of a configuration file in a project's wheel."""
    return Path(sys.prefix) / 'etc' / project / name


def build_filter_options(
    sandbox: Sandbox, cloud: Cloud, *filter_classes: str
) -> dict[str, object]:
    """Return Nova's filter options, with ``filter_classes`` enabled last."""
    classes = list(filter_classes)
    if 'blazar' in sandbox.extras:
        classes.insert(0, _BLAZAR_FILTER)
    names = [path.rpartition('.')[2] for path in classes]
    if hardware.has_hardware(cloud):
        names = [*hardware.NOVA_FILTERS, *names]
    return {
        'available_filters': ['nova.scheduler.filters.all_filters', *classes],
        'enabled_filters': ','.join([*NOVA_FILTERS, *names]),
    }


def build_stock_config(
    sandbox: Sandbox, cloud: Cloud, project: str
) -> Sections:
    """Return a project's configuration."""
    state_directory = sandbox.get_state_directory(project)
    user = 'heat' if project == 'heat' else 'service'
    sections: Sections = {
        'DEFAULT': {
            'host': 'controller',
            'my_ip': LOOPBACK,
            'state_path': state_directory,
            'transport_url': 'fake:/',
            'rpc_response_timeout': 300,
            'executor_thread_pool_size': 256,
            'log_options': False,
        },
        'database': {'connection': sandbox.get_database_url(project)},
        'keystone_authtoken': {
            **_build_auth_options(sandbox, user),
            'www_authenticate_uri': sandbox.get_url('keystone'),
            'token_cache_time': 3600,
        },
        'oslo_concurrency': {'lock_path': state_directory},
        'oslo_messaging_notifications': {'driver': 'noop'},
    }
    if project == 'nova':
        sections |= hardware.build_nova_options(cloud)
    return merge_sections(sections, _CONFIG_BUILDERS[project](sandbox, cloud))


def _build_auth_options(
    sandbox: Sandbox, user: str = 'service'
) -> dict[str, object]:
    return {
        'auth_type': 'password',
        'region_name': sandbox.region_name,
        **sandbox.get_credentials(user),
    }


def _build_keystone_config(sandbox: Sandbox, _cloud: Cloud) -> Sections:
    key_options: dict[str, object] = {
        'key_repository': sandbox.get_state_directory('keystone') / 'keys'
    }
    return {
        'identity': {'password_hash_rounds': 4},
        'token': {'expiration': 86400},
        'cache': {'enabled': True, 'backend': 'dogpile.cache.memory_pickle'},
        'fernet_tokens': key_options,
        'fernet_receipts': key_options,
        'credential': key_options,
    }


def _build_placement_config(sandbox: Sandbox, _cloud: Cloud) -> Sections:
    return {
        'placement_database': {
            'connection': sandbox.get_database_url('placement'),
            'sync_on_startup': True,
        }
    }


def _build_glance_config(sandbox: Sandbox, _cloud: Cloud) -> Sections:
    stores = ('local', 'os_glance_staging_store', 'os_glance_tasks_store')
    return {
        'DEFAULT': {
            'enabled_backends': 'local:file',
            'enabled_import_methods': '[]',
        },
        'glance_store': {'default_backend': 'local'},
        'paste_deploy': {
            'flavor': 'keystone',
            'config_file': get_packaged_file('glance', 'glance-api-paste.ini'),
        },
        **{
            store: {
                'filesystem_store_datadir': sandbox.get_state_directory(
                    'glance'
                )
                / store
            }
            for store in stores
        },
    }


def _build_nova_config(sandbox: Sandbox, cloud: Cloud) -> Sections:
    auth_options = _build_auth_options(sandbox)
    return {
        'DEFAULT': {
            'compute_driver': 'sandbox.FakeVirtDriver',
            'instances_path': sandbox.get_state_directory('nova'),
            'allow_resize_to_same_host': True,
            'reserved_host_memory_mb': 0,
            # Long intervals let hundreds of hosts share one process.
            'report_interval': 120,
            'service_down_time': 720,
            'update_resources_interval': 600,
            'sync_power_state_interval': -1,
            'default_thread_pool_size': 64,
            'cell_worker_thread_pool_size': 64,
            'max_concurrent_builds': 64,
            'max_concurrent_snapshots': 64,
            'block_device_allocate_retries_interval': 1,
        },
        'api_database': {'connection': sandbox.get_database_url('nova_api')},
        'api': {'response_validation': 'ignore'},
        'compute': {'live_migration_wait_for_vif_plug': False},
        'filter_scheduler': build_filter_options(sandbox, cloud),
        'placement': auth_options,
        'neutron': auth_options,
        'cinder': {**auth_options, 'os_region_name': sandbox.region_name},
        'service_user': {**auth_options, 'send_service_user_token': True},
        'notifications': {'notification_format': 'unversioned'},
        'quota': {
            'instances': 5000,
            'cores': 100_000,
            'ram': 500_000_000,
            'server_groups': 1000,
        },
        'vnc': {'enabled': False},
    }


def _build_heat_config(sandbox: Sandbox, _cloud: Cloud) -> Sections:
    options: dict[str, object] = {
        'auth_encryption_key': secrets.token_hex(16),
        'environment_dir': sandbox.get_state_directory('heat'),
        'template_dir': sandbox.get_state_directory('heat'),
        'region_name_for_services': sandbox.region_name,
        'enable_stack_abandon': True,
        'enable_stack_adopt': True,
        # heat-api-cfn does not run, but user data and signals need a URL.
        'heat_metadata_server_url': sandbox.get_origin('heat'),
        'heat_waitcondition_server_url': (
            f'{sandbox.get_origin("heat")}/v1/waitcondition'
        ),
        'stack_user_domain_name': 'heat',
        'stack_domain_admin': 'heat_admin',
        'stack_domain_admin_password': sandbox.passwords['heat_admin'],
    }
    if sandbox.production:
        userinfo = f'sandbox:{sandbox.passwords["broker"]}'
        address = f'{LOOPBACK}:{sandbox.ports["rabbitmq"]}'
        options['transport_url'] = f'rabbit://{userinfo}@{address}/'
        options['rpc_response_timeout'] = 60
    else:
        options['transport_url'] = relay.build_transport_url(
            sandbox.get_state_directory('relay')
        )
    return {
        'DEFAULT': options,
        'oslo_messaging_notifications': {'driver': 'messagingv2'},
        'trustee': {
            option: value
            for option, value in _build_auth_options(sandbox, 'heat').items()
            if not option.startswith(('project', 'region'))
        },
        'clients_keystone': {'auth_uri': sandbox.get_url('keystone')},
        'paste_deploy': {'api_paste_config': get_packaged_file('heat')},
    }


def _build_neutron_config(sandbox: Sandbox, _cloud: Cloud) -> Sections:
    return {
        'DEFAULT': {
            'core_plugin': 'ml2',
            'service_plugins': '',
            'my_ipv6': '::1',
            'api_paste_config': get_packaged_file('neutron'),
            'dhcp_agent_notification': False,
            'notify_nova_on_port_status_changes': False,
            'notify_nova_on_port_data_changes': False,
        },
        # For the segments plugin, which a test may enable.
        'nova': _build_auth_options(sandbox),
        'placement': _build_auth_options(sandbox),
        'ml2': {
            'type_drivers': 'local,flat',
            'project_network_types': 'local',
            'mechanism_drivers': 'sandbox',
            'extension_drivers': 'port_security',
        },
        'quotas': {
            'quota_driver': 'neutron.db.quota.driver_null.DbQuotaDriverNull'
        },
    }


def _build_cinder_config(sandbox: Sandbox, cloud: Cloud) -> Sections:
    zones = {
        backend: pools[0].domains[ZONE]
        for backend, pools in volume_backends.group_pools_by_backend(
            cloud
        ).items()
    }
    return {
        'DEFAULT': {
            'api_paste_config': get_packaged_file('cinder'),
            'resource_query_filters_file': get_packaged_file(
                'cinder', 'resource_filters.json'
            ),
            'enabled_backends': ','.join(zones),
            'default_availability_zone': next(
                iter(zones.values()), DEFAULT_ZONE
            ),
            'scheduler_driver_init_wait_time': 1,
            # Services that share a process share one heartbeat record.
            'service_down_time': 10**8,
            'report_interval': 0,
            'quota_volumes': 5000,
            'quota_snapshots': 5000,
            'quota_gigabytes': 10_000_000,
        },
        'nova': _build_auth_options(sandbox),
        'backend_defaults': {
            'target_ip_address': LOOPBACK,
            'volume_driver': _VOLUME_DRIVER,
        },
        **{
            backend: {'backend_availability_zone': zone}
            for backend, zone in zones.items()
        },
    }


def _build_blazar_config(sandbox: Sandbox, _cloud: Cloud) -> Sections:
    return {
        'DEFAULT': {
            'os_auth_host': LOOPBACK,
            'os_auth_port': sandbox.ports['keystone'],
            # Blazar's Nova client appends only the prefix to Keystone's URL.
            'os_auth_prefix': 'v3',
            'os_auth_version': '',
            'os_admin_username': 'service',
            'os_admin_password': sandbox.passwords['service'],
            'os_admin_project_name': 'service',
            'os_region_name': sandbox.region_name,
        },
        'manager': {'plugins': 'physical.host.plugin,virtual.instance.plugin'},
        'oslo_policy': {'policy_file': sandbox.get_policy_file('blazar')},
    }


_CONFIG_BUILDERS = {
    'keystone': _build_keystone_config,
    'placement': _build_placement_config,
    'glance': _build_glance_config,
    'nova': _build_nova_config,
    'heat': _build_heat_config,
    'neutron': _build_neutron_config,
    'cinder': _build_cinder_config,
    'blazar': _build_blazar_config,
}
