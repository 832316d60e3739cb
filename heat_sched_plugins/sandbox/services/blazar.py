"""Blazar's API and manager."""

import gettext

from heat_sched_plugins.sandbox.services import Application, fake_messaging
from heat_sched_plugins.sandbox.state import Sandbox

#: Seconds between polls for lease events. Blazar's default is 10.
_EVENT_INTERVAL = 1


def start_service(_sandbox: Sandbox) -> Application:
    """Start Blazar's manager, and return the WSGI app."""
    from oslo_service import backend

    backend.init_backend(backend.BackendType.THREADING)
    fake_messaging.patch_fake_driver()
    gettext.install('blazar')
    from blazar.api import wsgi_app
    from blazar.db.sqlalchemy import api as database
    from blazar.manager import service
    from blazar.notification import notifier

    application: Application = wsgi_app.init_app()
    # Creates only the missing tables, so existing data remains.
    database.setup_db()
    notifier.init()
    service.EVENT_INTERVAL = _EVENT_INTERVAL
    service.ManagerService().start()
    return application
