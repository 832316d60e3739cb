"""Keystone, with its bootstrap administrator."""

import threading

from cryptography import fernet

from heat_sched_plugins.sandbox.services import Application, manage
from heat_sched_plugins.sandbox.state import REGION, Sandbox


def start_service(sandbox: Sandbox) -> Application:
    """Bootstrap Keystone if necessary, and return the WSGI app."""
    key_directory = sandbox.get_state_directory('keystone') / 'keys'
    if not key_directory.exists():
        key_directory.mkdir(mode=0o700)
        for name in ('0', '1'):
            (key_directory / name).write_bytes(fernet.Fernet.generate_key())
        manage.run_command(sandbox, 'keystone', 'db_sync')
        manage.run_command(
            sandbox,
            'keystone',
            'bootstrap',
            f'--bootstrap-password={sandbox.passwords["admin"]}',
            f'--bootstrap-region-id={REGION}',
            f'--bootstrap-public-url={sandbox.get_url("keystone")}',
            f'--bootstrap-internal-url={sandbox.get_url("keystone")}',
        )
    _make_token_thread_local()
    from keystone.wsgi import api

    application: Application = api.application
    return application


def _make_token_thread_local() -> None:
    """Keystone assumes one thread, so requests would share one token."""
    from keystone.server.flask.request_processing.middleware import (
        auth_context,
    )

    thread_state = threading.local()
    auth_context.AuthContextMiddleware.token = property(
        lambda _self: getattr(thread_state, 'token', None),
        lambda _self, token: setattr(thread_state, 'token', token),
    )
