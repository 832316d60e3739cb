"""The operator's commands, on a stack that a forced move has violated."""

import argparse
import collections
import re
import time
from pathlib import Path

from benchmarks.cloud import inputs, live_cloud, timing
from heat_sched_plugins import cloudfile
from heat_sched_plugins.sandbox import processes, synthetic_hosts
from heat_sched_plugins.sandbox.seed.api import ApiClient
from heat_sched_plugins.sandbox.state import Sandbox

_HOST = 'OS-EXT-SRV-ATTR:host'
_STACK_COUNT = 20


def run_benchmark(output_directory: Path, options: argparse.Namespace) -> None:
    # Heat's polling interval affects none of these commands.
    with live_cloud.run_sandbox(output_directory, '--quick') as sandbox:
        for count, max_per_host in ((3, 1), (50, 5)):
            case = _CommandBenchmark(sandbox, count, max_per_host)
            print(f'{count} servers, 12 hosts')
            case.time_read_only_commands(options.runs)
            case.time_migrating_commands()
        shared_host = _create_stacks_on_one_host(sandbox)
        cloud, _ = cloudfile.load(sandbox.cloud_file)
        synthetic_hosts.add_hosts(sandbox, cloud, options.hosts)
        print(f'{count} servers, {options.hosts} hosts')
        # No server can move to the added hosts.
        case.time_read_only_commands(1)
        print(f'{_STACK_COUNT} more stacks, {options.hosts} hosts')
        case.count_snapshots('audit', code=1)
        case.count_snapshots('drain', shared_host)


def _create_stacks_on_one_host(sandbox: Sandbox) -> str:
    """Create stacks of one server each, and return the host of all."""
    admin = ApiClient(sandbox)
    services = admin.nova('GET', '/os-services?binary=nova-compute')[
        'services'
    ]
    servers = admin.nova('GET', '/servers/detail?all_tenants=1')['servers']
    counts = collections.Counter(server[_HOST] for server in servers)
    emptiest, *others = sorted(services, key=lambda s: counts[s['host']])

    def set_status(status: str) -> None:
        for service in others:
            admin.nova(
                'PUT', f'/os-services/{service["id"]}', {'status': status}
            )

    set_status('disabled')
    template = inputs.build_server_template(1, inputs.ANTI_AFFINITY)
    for _ in range(_STACK_COUNT):
        live_cloud.create_stack(sandbox, template)
    set_status('enabled')
    return emptiest['host']


class _CommandBenchmark:
    def __init__(
        self, sandbox: Sandbox, count: int, max_per_host: int
    ) -> None:
        self._sandbox = sandbox
        self._admin = ApiClient(sandbox)
        self._max_per_host = max_per_host
        earlier_ids = {server['id'] for server in self._list_servers()}
        template = inputs.build_server_template(
            count, inputs.ANTI_AFFINITY | {'max_per_domain': max_per_host}
        )
        self._stack = live_cloud.create_stack(sandbox, template).stack_name
        self._member_ids = {
            server['id'] for server in self._list_servers()
        } - earlier_ids

    def time_read_only_commands(self, runs: int) -> None:
        violated = self._overload_host()
        nova, cinder = map(self._sandbox.get_config_file, ('nova', 'cinder'))
        files = '--nova-config', nova, '--cinder-config', cinder
        self._time_heat_sched('doctor', runs, *files)
        self._time_heat_sched('reconcile', runs)
        self._time_heat_sched('audit', runs, code=1)
        self._time_heat_sched('repair', runs, self._stack)
        self._time_heat_sched('drain', runs, violated)
        self._time_heat_sched('cloud export', runs)
        self._time_program(
            'openstack', 'stack placement show', runs, self._stack
        )

    def time_migrating_commands(self) -> None:
        self._time_heat_sched('repair --apply', 1, self._stack)
        host = max(
            (found := self._get_servers_by_host()), key=lambda h: len(found[h])
        )
        self._time_heat_sched('drain --apply', 1, host)
        path = f'/os-services?binary=nova-compute&host={host}'
        (service,) = self._admin.nova('GET', path)['services']
        path = f'/os-services/{service["id"]}'
        self._admin.nova('PUT', path, {'status': 'enabled'})

    def count_snapshots(
        self, name: str, *arguments: object, code: int = 0
    ) -> None:
        """Time a command, and count its snapshots in Placement's log."""
        log = self._sandbox.root / 'log' / 'placement.log'
        offset = log.stat().st_size
        self._time_heat_sched(name, 1, *arguments, code=code)
        requests = log.read_bytes()[offset:].decode(errors='replace')
        count = len(
            re.findall(r'GET /allocation_candidates.* status', requests)
        )
        print(f'    snapshots: {count}')

    def _overload_host(self) -> str:
        """Force one server too many onto a host, and return the host."""
        found = self._get_servers_by_host()
        host = max(found, key=lambda item: len(found[item]))
        missing_count = self._max_per_host + 1 - len(found.pop(host))
        body = {'host': host, 'block_migration': 'auto', 'force': True}
        for servers in list(found.values())[:missing_count]:
            path = f'/servers/{servers[0]}'
            # Later microversions cannot bypass the scheduler.
            self._admin.session.post(
                f'{self._sandbox.get_url("nova")}{path}/action',
                json={'os-migrateLive': body},
                headers={'OpenStack-API-Version': 'compute 2.67'},
            )
            while self._admin.nova('GET', path)['server'][
                'OS-EXT-STS:task_state'
            ]:
                time.sleep(0.2)
        return host

    def _get_servers_by_host(self) -> dict[str, list[str]]:
        by_host = collections.defaultdict(list)
        for server in self._list_servers():
            if server['id'] in self._member_ids:
                by_host[server[_HOST]].append(server['id'])
        return by_host

    def _list_servers(self) -> list[inputs.Document]:
        path = '/servers/detail?all_tenants=1'
        return self._admin.nova('GET', path)['servers']

    def _time_heat_sched(
        self, name: str, runs: int, *arguments: object, code: int = 0
    ) -> None:
        config = '--config-file', self._sandbox.get_config_file('heat')
        self._time_program(
            'heat-sched', name, runs, *arguments, *config, code=code
        )

    def _time_program(
        self,
        program: str,
        name: str,
        runs: int,
        *arguments: object,
        code: int = 0,
    ) -> None:
        sandbox = self._sandbox
        environment = processes.build_environment(
            sandbox
        ) | sandbox.get_auth_environment('demo')
        argv = program, *name.split(), *arguments
        seconds = [
            timing.time_command(*argv, code=code, environment=environment)
            for _ in range(runs)
        ]
        timing.print_timing(f'  {program} {name}', seconds)
