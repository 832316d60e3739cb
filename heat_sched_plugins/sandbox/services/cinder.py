"""Cinder's API, its scheduler and a volume service per backend."""

import sys

from oslo_config import cfg

from heat_sched_plugins import cloudfile
from heat_sched_plugins.sandbox import volume_backends
from heat_sched_plugins.sandbox.services import (
    Application,
    fake_messaging,
    manage,
)
from heat_sched_plugins.sandbox.state import Sandbox


def start_service(sandbox: Sandbox) -> Application:
    """Start the scheduler and volume services, and return the WSGI app."""
    from cinder import monkey_patch

    monkey_patch.patch(backend='threading')
    fake_messaging.patch_fake_driver()
    manage.run_command(sandbox, 'cinder', 'db', 'sync')
    sys.argv += ['--config-file', str(sandbox.get_config_file('cinder'))]
    from cinder.wsgi import api  # Parses the configuration.

    # isort: split
    from cinder import context, objects, service

    from heat_sched_plugins.sandbox.services import fake_volume_driver

    cloud, _catalog = cloudfile.load(sandbox.cloud_file)
    fake_volume_driver.POOLS.update(
        volume_backends.group_pools_by_backend(cloud)
    )
    # The cinder-volume command normally declares this option.
    cfg.CONF.register_opt(cfg.StrOpt('cluster'))
    for name in fake_volume_driver.POOLS:
        backend = name.partition('@')[2]
        cluster = cfg.CONF.cluster and f'{cfg.CONF.cluster}@{backend}'
        volume_service = service.Service.create(
            host=name,
            service_name=name,
            binary='cinder-volume',
            cluster=cluster,
        )
        volume_service.start()
        # A changed zone is normally recorded by the disabled heartbeat.
        record = objects.Service.get_by_args(
            context.get_admin_context(), name, 'cinder-volume'
        )
        record.availability_zone = volume_service.availability_zone
        # Cinder does not record that a service has left its cluster.
        record.cluster_name = cluster
        record.save()
    service.Service.create(binary='cinder-scheduler').start()
    application: Application = api.application
    return application
