"""Nova's API, conductor and scheduler, and a compute service per host."""

import os
import signal
import sys
import uuid
from typing import Any

from heat_sched_plugins import cloudfile
from heat_sched_plugins.model.cloud import HOST, Kind
from heat_sched_plugins.sandbox import cells, config, processes
from heat_sched_plugins.sandbox.services import Application, fake_messaging
from heat_sched_plugins.sandbox.state import Sandbox

_API_NAMES = ('osapi_compute', 'nova-api')
_EVACUATION_CLEANUP_INTERVAL = 1


def start_service(sandbox: Sandbox) -> Application:
    """Start conductor, scheduler and computes, and return the WSGI app."""
    _pin_to_one_cpu(sandbox)
    from nova import monkey_patch

    monkey_patch.patch(backend='threading')
    fake_messaging.patch_fake_driver()
    from nova import context, objects, service
    from nova.api.openstack import wsgi_app
    from nova.compute import rpcapi
    from nova.objects import host_mapping
    from nova.virt import node
    from oslo_service import loopingcall

    config_files = [
        str(config.get_packaged_file('nova')),
        str(sandbox.get_config_file('nova')),
    ]
    os.environ['OS_NOVA_CONFIG_FILES'] = ';'.join(config_files)
    wsgi_app.init_global_data(config_files, *_API_NAMES)

    from heat_sched_plugins.sandbox.services import nova_cells

    admin_context = context.get_admin_context()
    cloud, _catalog = cloudfile.load(sandbox.cloud_file)
    databases = cells.get_cell_databases(cloud)
    if not node.read_local_node_uuid():
        nova_cells.create_cells(sandbox, databases)
        node.write_local_node_uuid(str(uuid.uuid4()))
    cells_by_name = {
        cell.name: cell
        for cell in objects.CellMappingList.get_all(admin_context)
    }
    if len(databases) > 1:
        nova_cells.patch_request_contexts(list(cells_by_name.values()))

    from heat_sched_plugins.sandbox.services import fake_virt_driver

    # Nova imports its driver only under nova.virt.
    sys.modules['nova.virt.sandbox'] = fake_virt_driver
    fake_virt_driver.FakeVirtDriver.sandbox = sandbox
    for host in cloud.hosts:
        if host.kind is Kind.SERVER:
            fake_virt_driver.NODES[host.get_domain(HOST)].append(host)

    for marker in ('identity', 'placement'):
        processes.wait_for_ready_marker(sandbox, marker)
    service.Service.create(binary='nova-conductor').start()
    scheduler = service.Service.create(binary='nova-scheduler')
    scheduler.start()
    _reset_on_sighup(sandbox, scheduler)
    managers = {}
    for name, nodes in fake_virt_driver.NODES.items():
        compute = service.Service.create(
            host=name,
            binary='nova-compute',
            topic=rpcapi.RPC_TOPIC,
            topic_alt=rpcapi.RPC_TOPIC_ALT,
        )
        cell = cells_by_name[cells.get_cell_name(nodes[0])]
        nova_cells.start_compute_service(compute, cell)
        managers[name] = compute.manager
    host_mapping.discover_hosts(admin_context)
    for name in databases:
        loopingcall.FixedIntervalLoopingCall(
            nova_cells.use_cell(cells_by_name[name])(_clean_evacuated_hosts),
            managers,
        ).start(_EVACUATION_CLEANUP_INTERVAL, stop_on_exception=False)
    application: Application = wsgi_app.init_application(*_API_NAMES)
    return application


def _pin_to_one_cpu(sandbox: Sandbox) -> None:
    """Passing the GIL between cores doubles the run time of many threads."""
    cpus = sorted(os.sched_getaffinity(0))
    # The tests' sandboxes have adjacent ranges of 20 ports.
    index = sandbox.base_port // 20 + bool(sandbox.shared_ports)
    os.sched_setaffinity(0, [cpus[index % len(cpus)]])


def _reset_on_sighup(sandbox: Sandbox, scheduler: Any) -> None:
    """As in a deployment, SIGHUP makes the scheduler reload its cells."""

    def reset_scheduler(*_arguments: object) -> None:
        scheduler.manager.reset()
        processes.mark_ready(sandbox, cells.RELOAD_MARKER)

    signal.signal(signal.SIGHUP, reset_scheduler)


def _clean_evacuated_hosts(managers: dict[str, Any]) -> None:
    """Do what a restart of nova-compute does after an evacuation.

    Until then the host keeps the server's allocation and cannot be forced up.
    """
    from nova import context, objects

    admin_context = context.get_admin_context()
    evacuations = objects.MigrationList.get_by_filters(
        admin_context,
        {
            'migration_type': 'evacuation',
            'status': ['accepted', 'pre-migrating', 'done'],
        },
    )
    source_hosts = {migration.source_compute for migration in evacuations}
    busy_hosts = {
        migration.source_compute
        for migration in evacuations
        if migration.status != 'done'
    }
    for host in source_hosts - busy_hosts:
        manager = managers[host]
        nodes = manager._get_nodes(admin_context)
        manager._destroy_evacuated_instances(admin_context, nodes)
