"""Glance, on a file store."""

from heat_sched_plugins.sandbox.services import Application, manage
from heat_sched_plugins.sandbox.state import Sandbox


def start_service(sandbox: Sandbox) -> Application:
    """Migrate Glance's database, and return the WSGI app."""
    manage.run_command(sandbox, 'glance', 'db_sync')
    from glance.wsgi import api

    application: Application = api.application
    return application
