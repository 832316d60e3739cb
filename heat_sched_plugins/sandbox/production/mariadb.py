"""A MariaDB server that ignores the system's configuration files."""

import os

import pymysql

from heat_sched_plugins.sandbox import processes, production
from heat_sched_plugins.sandbox.state import (
    DATABASE_SERVERS,
    LOOPBACK,
    Sandbox,
)


def check_installed() -> None:
    """Raise ``ConfigurationError`` unless MariaDB is installed."""
    _find_program('mariadbd')
    _find_program('mariadb-install-db')


def start_server(sandbox: Sandbox, name: str) -> None:
    """Start the server ``name``, and wait until it accepts connections."""
    data_directory = sandbox.root / 'db' / name
    options = [
        '--no-defaults',
        f'--datadir={data_directory}',
        f'--tmpdir={sandbox.get_state_directory(name)}',
        '--innodb-log-file-size=16M',
        # Commits still reach the kernel, so they survive SIGKILL.
        '--innodb-flush-log-at-trx-commit=2',
        '--skip-name-resolve',
        *(['--user=root'] if os.geteuid() == 0 else []),
    ]
    if not data_directory.exists():
        command = [
            _find_program('mariadb-install-db'),
            *options,
            '--skip-test-db',
        ]
        processes.run_command(sandbox, name, command)

    password = sandbox.passwords['database']
    user = f"sandbox@'{LOOPBACK}'"
    statements = [
        f"CREATE USER IF NOT EXISTS {user} IDENTIFIED BY '{password}';"
    ]
    for database, server in DATABASE_SERVERS.items():
        if server == name:
            statements.append(f'CREATE DATABASE IF NOT EXISTS {database};')
            # The wildcard lets a test create its own database.
            statements.append(f'GRANT ALL ON `{database}%`.* TO {user};')
    script = sandbox.get_state_directory(name) / 'init.sql'
    script.write_text('\n'.join([*statements, '']))

    port = sandbox.ports[name]
    processes.spawn_process(
        sandbox,
        name,
        [
            _find_program('mariadbd'),
            *options,
            f'--bind-address={LOOPBACK}',
            f'--port={port}',
            # Relative to the data directory: a socket path must be short.
            '--socket=mariadb.sock',
            f'--init-file={script}',
            '--character-set-server=utf8mb4',
            '--max-connections=1000',
        ],
    )

    def accepts_connections() -> bool:
        try:
            pymysql.connect(
                host=LOOPBACK, port=port, user='sandbox', password=password
            ).close()
        except pymysql.OperationalError:
            return False
        return True

    processes.wait_until_ready(sandbox, name, accepts_connections)


def _find_program(name: str) -> str:
    return production.find_program(name, '/usr/sbin', 'mariadb-server')
