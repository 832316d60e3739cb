"""Start and stop a sandbox, and restart its individual processes."""

import socket
from collections.abc import Callable, Mapping
from concurrent import futures
from pathlib import Path

from heat_sched_plugins import cloudfile, exception
from heat_sched_plugins.model.cloud import Catalog, Cloud
from heat_sched_plugins.sandbox import (
    cells,
    config,
    install,
    processes,
    synthetic_hosts,
)
from heat_sched_plugins.sandbox.production import mariadb, rabbitmq
from heat_sched_plugins.sandbox.seed import blazar, catalog, identity, topology
from heat_sched_plugins.sandbox.seed.api import ApiClient
from heat_sched_plugins.sandbox.state import (
    LEASE_MANAGER,
    LOOPBACK,
    Sandbox,
    SandboxError,
)

DEFAULT_CLOUD = Path(__file__).with_name('cloud.yaml')

#: The servers that ``--production`` adds, and the function that starts each.
_PRODUCTION_SERVERS = {
    'mariadb': mariadb.start_server,
    'ledger': mariadb.start_server,
    'rabbitmq': rabbitmq.start_server,
}

ProgressCallback = Callable[[str], None]


def start_sandbox(
    sandbox: Sandbox,
    cloud_file: Path,
    extra_config: Mapping[str, str],
    owner_pid: int | None,
    report_progress: ProgressCallback,
    host_count: int | None = None,
) -> None:
    """Start an empty cloud. On any failure, kill all of its processes.

    :param extra_config: text to append to the configuration, by project.
    :param owner_pid: stop the sandbox when this process exits.
    :param host_count: add synthetic hosts up to this many compute hosts.
    """
    cloud, cloud_catalog = cloudfile.load(cloud_file)
    if host_count is not None:
        synthetic_hosts.validate_host_count(cloud, host_count)
    # The file may be the copy in the directory that is about to be erased.
    cloud_text = cloud_file.read_bytes()
    cells.get_cell_databases(cloud)  # Rejects invalid cells.
    _check_directory(sandbox.root)
    for region in sandbox.regions:
        _check_ports(region)
    if sandbox.production:
        mariadb.check_installed()
        rabbitmq.check_installed()

    for region in sandbox.regions:
        region.create_directories()
        region.cloud_file.write_bytes(cloud_text)
        _write_config_files(region, cloud, extra_config)
    try:
        for region in sandbox.regions if owner_pid is not None else ():
            processes.spawn_module(
                region, 'watchdog', 'watchdog', str(owner_pid)
            )
        _start_and_seed(sandbox, cloud, cloud_catalog, report_progress)
        if host_count is not None:
            report_progress('Adding the synthetic hosts')
            synthetic_hosts.add_hosts(sandbox, cloud, host_count)
    except BaseException:
        stop_sandbox(sandbox)
        raise


def stop_sandbox(sandbox: Sandbox) -> None:
    """Kill every process. The logs and databases remain."""
    for region in sandbox.regions:
        processes.kill_processes(region, *processes.list_running(region))


def start_processes(sandbox: Sandbox, *names: str) -> None:
    """Start those of the processes that are stopped, on existing data."""
    stopped = [
        name for name in names if not processes.find_process(sandbox, name)
    ]
    servers = [name for name in stopped if name in _PRODUCTION_SERVERS]
    services = [
        name for name in stopped if name not in (*servers, LEASE_MANAGER)
    ]
    with futures.ThreadPoolExecutor() as executor:
        for future in [
            executor.submit(_PRODUCTION_SERVERS[name], sandbox, name)
            for name in servers
        ]:
            future.result()
    _spawn_services(sandbox, *services)
    for name in services:
        processes.wait_until_ready(sandbox, name)
    # Last, since it calls the other services. It has no readiness signal.
    if LEASE_MANAGER in stopped:
        install.start_lease_manager(sandbox)


def list_process_names(sandbox: Sandbox) -> list[str]:
    """Return every name that ``start_processes`` accepts."""
    servers = _PRODUCTION_SERVERS if sandbox.production else ()
    return [*servers, *sandbox.projects, *_list_heat_dependents(sandbox)]


def apply_config_overrides(
    sandbox: Sandbox, overrides: Mapping[str, str]
) -> None:
    """Set each project's override text, and restart those where it changed."""
    names = []
    for project in sandbox.projects:
        text = overrides.get(project, '')
        if text != config.get_override(sandbox, project):
            config.set_override(sandbox, project, text)
            names.append(project)
    if 'heat' in names:
        names += _list_heat_dependents(sandbox)
    processes.kill_processes(sandbox, *names)
    start_processes(sandbox, *names)


def _list_heat_dependents(sandbox: Sandbox) -> list[str]:
    """Return the other processes that read Heat's configuration."""
    return [*sandbox.engine_names, *([] if sandbox.stock else [LEASE_MANAGER])]


def _write_config_files(
    sandbox: Sandbox, cloud: Cloud, extra_config: Mapping[str, str]
) -> None:
    for project in sandbox.projects:
        sections = config.build_stock_config(sandbox, cloud, project)
        if not sandbox.stock:
            sections = config.merge_sections(
                sections, install.build_plugin_config(sandbox, cloud, project)
            )
        # The last value of an option takes effect.
        text = config.render_sections(sections) + extra_config.get(project, '')
        sandbox.get_config_file(project).write_text(f'{text}\n')


def _start_and_seed(
    sandbox: Sandbox,
    cloud: Cloud,
    cloud_catalog: Catalog,
    report_progress: ProgressCallback,
) -> None:
    if sandbox.production:
        report_progress('Starting MariaDB and RabbitMQ')
        start_processes(sandbox, *_PRODUCTION_SERVERS)
    for region in sandbox.regions:
        report_progress(f'Starting {", ".join(region.projects)}')
        _spawn_services(region, *region.projects)
    if not sandbox.stock:
        report_progress('Creating the heat-sched database')
        for region in sandbox.regions:
            install.sync_database(region)

    processes.wait_until_ready(sandbox, 'keystone')
    report_progress('Creating projects and users')
    user_ids = identity.create_identities(ApiClient(sandbox))
    for region in sandbox.regions:
        if not sandbox.stock:
            install.allow_requested_destination(region, user_ids['heat'])
        processes.mark_ready(region, 'identity')
    for region in sandbox.regions:
        _seed_region(region, cloud, cloud_catalog, report_progress)


def _seed_region(
    sandbox: Sandbox,
    cloud: Cloud,
    cloud_catalog: Catalog,
    report_progress: ProgressCallback,
) -> None:
    # Nova blocks until Placement is ready, so check Placement first.
    for project in ('placement', 'glance', 'heat', 'neutron', 'cinder'):
        if project in sandbox.projects:
            processes.wait_until_ready(sandbox, project)
    start_processes(sandbox, *sandbox.engine_names)
    report_progress('Registering the compute hosts')
    processes.wait_until_ready(sandbox, 'nova')

    report_progress('Creating aggregates, flavors, images and the network')
    api = ApiClient(sandbox)  # Only a new token has the full service catalog.
    with futures.ThreadPoolExecutor() as executor:
        future = executor.submit(catalog.create_catalog, api, cloud_catalog)
        topology.sync_topology(api, cloud)
        future.result()
    if 'blazar' in sandbox.extras:
        processes.wait_until_ready(sandbox, 'blazar')
        blazar.configure_blazar(api)
    if not sandbox.stock:
        start_processes(sandbox, LEASE_MANAGER)


def _spawn_services(sandbox: Sandbox, *names: str) -> None:
    for name in names:
        processes.spawn_module(sandbox, name, 'services', name)


def _check_directory(root: Path) -> None:
    if not root.exists() or (root.is_dir() and not any(root.iterdir())):
        return
    try:
        existing_sandbox = Sandbox.from_directory(root)
    except exception.InvalidInput:
        raise exception.InvalidInput(
            f'{root} is neither an empty directory nor a sandbox.'
        ) from None
    if any(map(processes.list_running, existing_sandbox.regions)):
        raise exception.InvalidInput(
            f'A sandbox is running in {root}. Run "sandbox down" first.'
        )


def _check_ports(sandbox: Sandbox) -> None:
    for port in sandbox.ports.values():
        if not 0 < port < 2**16:
            raise exception.InvalidInput(f'{port} is not a valid port number.')
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError:
            raise SandboxError(
                f'Port {port} is in use. Choose another --base-port.'
            ) from None
