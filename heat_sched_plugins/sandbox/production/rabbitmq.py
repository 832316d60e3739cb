"""A RabbitMQ node with its own Erlang port mapper, all on loopback."""

import socket

from heat_sched_plugins.sandbox import processes, production
from heat_sched_plugins.sandbox.state import LOOPBACK, Sandbox


def check_installed() -> None:
    """Raise ``ConfigurationError`` unless RabbitMQ is installed."""
    _find_program('rabbitmq-server')
    _find_program('epmd')


def start_server(sandbox: Sandbox, name: str) -> None:
    """Start epmd and the broker, and wait until both listen."""
    home = sandbox.get_state_directory(name)
    ports = sandbox.ports
    epmd_variables = {
        'ERL_EPMD_ADDRESS': LOOPBACK,
        'ERL_EPMD_PORT': str(ports['epmd']),
    }
    # Otherwise Erlang starts epmd as a daemon that never exits.
    if not processes.find_process(sandbox, 'epmd'):
        processes.spawn_process(
            sandbox, 'epmd', [_find_program('epmd')], epmd_variables
        )
        processes.wait_until_ready(
            sandbox, 'epmd', lambda: _is_listening(ports['epmd'])
        )

    config_file = home / 'rabbitmq.conf'
    config_file.write_text(
        f'listeners.tcp.1 = {LOOPBACK}:{ports[name]}\n'
        f'distribution.listener.interface = {LOOPBACK}\n'
        'default_user = sandbox\n'
        f'default_pass = {sandbox.passwords["broker"]}\n'
    )
    interface = '{' + LOOPBACK.replace('.', ',') + '}'
    variables = {
        **epmd_variables,
        'HOME': str(home),
        'ERL_CRASH_DUMP': str(home / 'erl_crash.dump'),
        # These also apply to the helper nodes that RabbitMQ starts.
        'ERL_AFLAGS': '-start_epmd false '
        f'-kernel inet_dist_use_interface {interface}',
        'RABBITMQ_NODENAME': 'sandbox@localhost',
        'RABBITMQ_DIST_PORT': str(ports['erlang']),
        'RABBITMQ_CONFIG_FILE': str(config_file),
        'RABBITMQ_CONFIG_FILES': str(home / 'conf.d'),
        'RABBITMQ_CONF_ENV_FILE': str(home / 'rabbitmq-env.conf'),
        'RABBITMQ_ADVANCED_CONFIG_FILE': str(home / 'advanced.config'),
        'RABBITMQ_ENABLED_PLUGINS_FILE': str(home / 'enabled_plugins'),
        'RABBITMQ_MNESIA_BASE': str(sandbox.root / 'db' / name),
        'RABBITMQ_LOG_BASE': str(home),
        'RABBITMQ_LOGS': '-',
        # Busy waiting starves the services on a small machine.
        'RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS': '+sbwt none +sbwtdcpu none '
        '+sbwtdio none',
    }
    processes.spawn_process(
        sandbox, name, [_find_program('rabbitmq-server')], variables
    )
    processes.wait_until_ready(
        sandbox, name, lambda: _is_listening(ports[name])
    )


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _find_program(name: str) -> str:
    # Debian's wrapper in /usr/sbin would switch to the system's user.
    return production.find_program(
        name, '/usr/lib/rabbitmq/bin', 'rabbitmq-server'
    )
