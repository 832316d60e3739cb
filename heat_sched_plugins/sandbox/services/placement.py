"""Placement, which migrates its own database."""

from heat_sched_plugins.sandbox.services import Application
from heat_sched_plugins.sandbox.state import Sandbox


def start_service(_sandbox: Sandbox) -> Application:
    """Return Placement's WSGI app."""
    from placement.wsgi import api

    application: Application = api.application
    return application
