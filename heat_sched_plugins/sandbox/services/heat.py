"""Heat's API and convergence engine: in one process unless production."""

import sys

from heat_sched_plugins.sandbox.services import (
    Application,
    fake_messaging,
    heat_fast_polling,
)
from heat_sched_plugins.sandbox.state import Sandbox

#: Seconds between checks for the casts of other processes.
_RELAY_INTERVAL = 0.1


def start_service(sandbox: Sandbox) -> Application:
    """Start the engine unless it is standalone, and return the WSGI app."""
    _initialize_process(sandbox)
    from heat.wsgi import api  # Parses the configuration.

    # isort: split
    from heat.common import messaging
    from heat.db import migration
    from oslo_service import loopingcall

    migration.db_sync()
    if not sandbox.production:
        _start_engine(sandbox)
        loopingcall.FixedIntervalLoopingCall(
            messaging.TRANSPORT._driver.deliver_spooled_casts
        ).start(_RELAY_INTERVAL)
    application: Application = api.application
    return application


def start_standalone_engine(sandbox: Sandbox) -> None:
    """Start a heat-engine without an API, for ``--production``."""
    _initialize_process(sandbox)
    from heat.common import messaging
    from oslo_config import cfg
    from oslo_log import log

    log.register_options(cfg.CONF)
    cfg.CONF(project='heat', prog='heat-engine')
    log.setup(cfg.CONF, 'heat-engine')
    messaging.setup()
    _start_engine(sandbox)


def _initialize_process(sandbox: Sandbox) -> None:
    from oslo_service import backend

    backend.init_backend(backend.BackendType.THREADING)
    if not sandbox.production:
        from heat_sched_plugins.sandbox.relay import driver

        fake_messaging.patch_fake_driver()
        driver.Driver.is_server_process = True
    sys.argv += ['--config-file', str(sandbox.get_config_file('heat'))]


def _start_engine(sandbox: Sandbox) -> None:
    from heat.common import config
    from heat.engine import service
    from heat.rpc import api
    from oslo_config import cfg

    config.startup_sanity_check()
    if sandbox.quick:
        heat_fast_polling.patch_scheduler(sandbox)
    service.EngineService(cfg.CONF.host, api.ENGINE_TOPIC).start()
