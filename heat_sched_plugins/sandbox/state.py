"""A sandbox's directory layout, and the settings stored in it."""

import dataclasses
import json
import secrets
import shutil
from pathlib import Path
from typing import Self

from heat_sched_plugins import exception

LOOPBACK = '127.0.0.1'
REGION = 'RegionOne'
SECOND_REGION = 'RegionTwo'

#: By project, its service type and endpoint path.
PROJECTS = {
    'keystone': ('identity', '/v3'),
    'placement': ('placement', ''),
    'glance': ('image', ''),
    'nova': ('compute', '/v2.1'),
    'heat': ('orchestration', '/v1/%(project_id)s'),
    'neutron': ('network', ''),
    'cinder': ('block-storage', '/v3'),
}
#: The same for the projects that run only with ``--with``.
OPTIONAL_PROJECTS = {'blazar': ('reservation', '/v1')}
#: The projects whose one process serves both regions.
SHARED_PROJECTS = ('keystone', 'glance', 'neutron')
#: By database, the MariaDB process that serves it with ``--production``.
#: The heat-sched database, ``ledger``, has its own so that it can fail alone.
DATABASE_SERVERS = {
    'heat': 'mariadb',
    'placement': 'mariadb',
    'ledger': 'ledger',
}
_PRODUCTION_PORTS = ('mariadb', 'ledger', 'rabbitmq', 'epmd', 'erlang')

#: The name of the process that runs the lease manager.
LEASE_MANAGER = 'heat-reconcile'

#: Users with the member role, each in the project of the same name.
MEMBER_USERS = ('demo', 'alice', 'bob')
SERVICE_USERS = ('service', 'heat')

_STATE_FILE = 'heat-sched-sandbox.json'
_SUBDIRECTORIES = ('etc', 'db', 'log', 'run', 'var')


class SandboxError(Exception):
    """The sandbox could not be started or stopped."""


def _generate_passwords() -> dict[str, str]:
    accounts = ('admin', 'heat_admin', 'database', 'broker')
    return {
        account: secrets.token_hex(16)
        for account in (*accounts, *MEMBER_USERS, *SERVICE_USERS)
    }


@dataclasses.dataclass(frozen=True)
class Sandbox:
    """The settings of one sandbox. The fields are its state file's keys."""

    root: Path
    base_port: int
    #: The file name of the cloud file's copy in ``etc``.
    cloud_name: str
    #: Whether this package is left out of the services' configuration.
    stock: bool = False
    #: Whether Heat polls faster and the services cache repeated work.
    quick: bool = False
    #: The number of standalone heat-engine processes; 0 unless production.
    engines: int = 0
    #: The interpreter that runs Heat, if it is not the current one.
    heat_python: str | None = None
    #: The ``OPTIONAL_PROJECTS`` that run.
    extras: list[str] = dataclasses.field(default_factory=list)
    #: Whether SECOND_REGION runs too.
    has_second_region: bool = False
    #: Only in the second region: the port of each of SHARED_PROJECTS.
    shared_ports: dict[str, int] = dataclasses.field(default_factory=dict)
    passwords: dict[str, str] = dataclasses.field(
        repr=False, default_factory=_generate_passwords
    )

    @classmethod
    def from_directory(cls, root: Path) -> Self:
        """Load the settings of the sandbox in ``root``.

        :raises InvalidInput: if ``root`` has no valid state file.
        """
        try:
            fields = json.loads((root / _STATE_FILE).read_text())
            return cls(root.resolve(), **fields)
        except (OSError, ValueError, TypeError):
            raise exception.InvalidInput(
                f'{root} is not a sandbox directory.'
            ) from None

    def create_directories(self) -> None:
        """Create the directory tree, erasing any earlier sandbox in it."""
        fields = dataclasses.asdict(self)
        del fields['root']
        state_file = self.root / _STATE_FILE
        self.root.mkdir(parents=True, exist_ok=True)
        state_file.touch(mode=0o600)
        state_file.write_text(json.dumps(fields, indent=1))
        for name in _SUBDIRECTORIES:
            directory = self.root / name
            if directory.exists():
                shutil.rmtree(directory)
            directory.mkdir(mode=0o700)

    @property
    def production(self) -> bool:
        return self.engines > 0

    @property
    def region_name(self) -> str:
        return SECOND_REGION if self.shared_ports else REGION

    @property
    def regions(self) -> list['Sandbox']:
        """This sandbox, and the one in its directory for the second region."""
        if not self.has_second_region:
            return [self]
        second_region = dataclasses.replace(
            self,
            root=self.root / 'var' / SECOND_REGION,
            base_port=self.base_port + len(self.ports),
            engines=0,
            extras=[],
            has_second_region=False,
            shared_ports={name: self.ports[name] for name in SHARED_PROJECTS},
        )
        return [self, second_region]

    @property
    def endpoints(self) -> dict[str, tuple[str, str]]:
        """The service type and path of each project in the region."""
        extras = {name: OPTIONAL_PROJECTS[name] for name in self.extras}
        return PROJECTS | extras

    @property
    def projects(self) -> list[str]:
        """The projects that have a process of this sandbox."""
        return [p for p in self.endpoints if p not in self.shared_ports]

    @property
    def engine_names(self) -> list[str]:
        return [f'heat-engine-{index + 1}' for index in range(self.engines)]

    @property
    def cloud_file(self) -> Path:
        return self.root / 'etc' / self.cloud_name

    @property
    def ports(self) -> dict[str, int]:
        servers = _PRODUCTION_PORTS if self.production else ()
        names = (*self.projects, *servers)
        return {name: port for port, name in enumerate(names, self.base_port)}

    def get_origin(self, project: str) -> str:
        """Return the scheme, host and port of a project's API."""
        ports = self.ports | self.shared_ports
        return f'http://{LOOPBACK}:{ports[project]}'

    def get_url(self, project: str) -> str:
        """Return a project's endpoint, as in the service catalog."""
        return self.get_origin(project) + self.endpoints[project][1]

    def get_config_file(self, project: str) -> Path:
        """Return the path of a project's configuration file."""
        name = 'glance-api' if project == 'glance' else project
        return self.root / 'etc' / f'{name}.conf'

    def get_policy_file(self, project: str) -> Path:
        """Return the path of a project's oslo.policy file."""
        return self.root / 'etc' / f'{project}-policy.yaml'

    def get_log_file(self, name: str) -> Path:
        """Return the path of a process's log."""
        return self.root / 'log' / f'{name}.log'

    def get_state_directory(self, name: str) -> Path:
        """Return a directory under ``var``, creating it if necessary."""
        directory = self.root / 'var' / name
        directory.mkdir(exist_ok=True)
        return directory

    def get_database_url(self, name: str) -> str:
        """Return the SQLAlchemy URL of a database."""
        if self.production and name in DATABASE_SERVERS:
            port = self.ports[DATABASE_SERVERS[name]]
            userinfo = f'sandbox:{self.passwords["database"]}'
            return f'mysql+pymysql://{userinfo}@{LOOPBACK}:{port}/{name}'
        return f'sqlite:///{self.get_sqlite_file(name)}'

    def get_sqlite_file(self, name: str) -> Path:
        """Return the path of a database that SQLite stores."""
        return self.root / 'db' / f'{name}.sqlite'

    def get_credentials(self, user: str) -> dict[str, str]:
        """Return the options of keystoneauth's password plugin."""
        return {
            'auth_url': self.get_url('keystone'),
            'username': user,
            'password': self.passwords[user],
            'project_name': 'service' if user in SERVICE_USERS else user,
            'user_domain_id': 'default',
            'project_domain_id': 'default',
        }

    def get_auth_environment(self, user: str) -> dict[str, str]:
        """Return the variables that authenticate a command-line client."""
        options = self.get_credentials(user) | {
            'auth_type': 'password',
            'region_name': self.region_name,
            'identity_api_version': '3',
        }
        return {f'OS_{key.upper()}': value for key, value in options.items()}
