"""Neutron's API, with no agents."""

import os
import sys

import sqlalchemy
from sqlalchemy import orm

from heat_sched_plugins.sandbox.services import Application, fake_messaging
from heat_sched_plugins.sandbox.state import Sandbox


def start_service(sandbox: Sandbox) -> Application:
    """Create Neutron's tables, and return the WSGI app."""
    from oslo_service import backend

    backend.init_backend(backend.BackendType.THREADING)
    fake_messaging.patch_fake_driver()
    _register_driver(sandbox)
    from neutron.db.migration.models import head

    # Neutron's migrations do not support SQLite; its models do.
    engine = sqlalchemy.create_engine(sandbox.get_database_url('neutron'))
    head.get_metadata().create_all(engine)
    os.environ['OS_NEUTRON_CONFIG_FILES'] = sandbox.get_config_file(
        'neutron'
    ).name
    from neutron.wsgi import api

    # Backrefs such as Port.port_forwardings exist only after this. On existing
    # data, no query has triggered it before the first request.
    orm.configure_mappers()
    application: Application = api.application
    return application


def _register_driver(sandbox: Sandbox) -> None:
    """Give the driver the entry point that ML2 needs, in this process only."""
    dist_info = sandbox.get_state_directory('neutron') / 'sandbox-0.dist-info'
    dist_info.mkdir(exist_ok=True)
    (dist_info / 'METADATA').write_text('Name: sandbox\nVersion: 0\n')
    (dist_info / 'entry_points.txt').write_text(
        '[neutron.ml2.mechanism_drivers]\n'
        f'sandbox = {__package__}.fake_ml2_driver:FakeMechanismDriver\n'
    )
    sys.path.append(str(dist_info.parent))
