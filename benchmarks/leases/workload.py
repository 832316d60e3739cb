"""The cloud, its projects, and their users' requests.

Demand is always in excess, yet bounded: each user keeps one request waiting,
and sends the next a little after it starts. With arrivals at a fixed rate
above capacity, waits would grow without end under any order. A user's
requests are the same under every method; only their times differ.
"""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import ZONE, Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.request import Group, Member, Request

HOUR = 3600
DAY = 24 * HOUR
HOSTS, RACKS, CORES, RAM = 32, 4, 64, 384 * 1024

#: The values are relative frequencies.
_FLAVORS = {
    ('small', 2, 8): 3,
    ('medium', 4, 16): 3,
    ('large', 8, 32): 3,
    ('memory', 8, 64): 1,
    ('xlarge', 16, 64): 2,
}
_SERVERS = {(1, 1): 35, (2, 4): 30, (5, 12): 23, (13, 24): 10}
_LIFETIMES = {4 * HOUR: 5, 24 * HOUR: 3, 48 * HOUR: 2}
#: The fraction of requests for a quarter to a half of the cloud.
_LARGE_FRACTION = 0.02
_WIDE = Flavor('wide', 32, 128 * 1024)
#: The fraction of jobs that run for their whole lifetime.
_FULL_LIFETIME_FRACTION = 0.3
_MEAN_DELAY = HOUR / 2


class Project(NamedTuple):
    name: str
    share: float
    users: int
    #: Further users, whose requests are preemptible.
    preemptible_users: int
    #: Days of sending requests and days of sending none, in turn.
    duty_cycle: tuple[float, float] | None = None


PROJECTS = (
    Project('A', 0.35, users=5, preemptible_users=0),
    Project('B', 0.25, users=4, preemptible_users=1, duty_cycle=(11, 4)),
    Project('C', 0.20, users=3, preemptible_users=0),
    Project('D', 0.12, users=6, preemptible_users=1, duty_cycle=(2, 3)),
    Project('E', 0.08, users=12, preemptible_users=2),
)


class Submission(NamedTuple):
    request: Request
    cores: int
    lifetime: int
    #: Seconds until the work is done; no method is told.
    run_seconds: int
    preemptible: bool
    large: bool
    #: Seconds from the start of the user's last request until this is sent.
    delay: int


class User:
    def __init__(
        self, seed: int, project: Project, index: int, hosts: int
    ) -> None:
        self.project = project
        rng = random.Random(f'{seed} {project.name} {index}')
        preemptible = index >= project.users
        self.submissions: Iterator[Submission] = (
            _generate_submission(rng, project.name, preemptible, hosts)
            for _ in itertools.count()
        )
        self._phase = random.Random(f'{seed} {project.name}').random()

    def get_next_active_time(self, time: int) -> int:
        """Return the first time from ``time`` on outside an idle period."""
        if not self.project.duty_cycle:
            return time
        busy, idle = (int(days * DAY) for days in self.project.duty_cycle)
        phase_offset = (time + int(self._phase * (busy + idle))) % (
            busy + idle
        )
        return (
            time if phase_offset < busy else time + busy + idle - phase_offset
        )


def build_users(seed: int, hosts: int) -> list[User]:
    return [
        User(seed, project, index, hosts)
        for project in PROJECTS
        for index in range(project.users + project.preemptible_users)
    ]


def build_cloud(hosts: int, racks: int = RACKS) -> Cloud:
    inventory = {'VCPU': Inventory(CORES), 'MEMORY_MB': Inventory(RAM)}
    return Cloud(
        tuple(
            Host(
                f'h{index}',
                inventory,
                {
                    ZONE: f'az{index % racks % 2}',
                    'rack': f'r{index % racks}',
                },
            )
            for index in range(hosts)
        ),
        (ZONE, 'rack'),
    )


def build_request(
    project: str, flavor: Flavor, count: int, policy=None
) -> Request:
    members = {f's{n}': Member(f's{n}', flavor=flavor) for n in range(count)}
    parsed = (policies.parse_policy('rule', 'all', policy),) if policy else ()
    groups = {'all': Group('all', tuple(members))}
    return Request(members, groups, parsed, project)


def _generate_submission(
    rng: random.Random, project: str, preemptible: bool, hosts: int
) -> Submission:
    # A preemptible request is never large.
    large = rng.random() < _LARGE_FRACTION and not preemptible
    if large:
        flavor = _WIDE
        count = round(rng.uniform(0.25, 0.5) * hosts * CORES / flavor.vcpus)
    else:
        name, cores, gib = _choose_weighted(rng, _FLAVORS)
        flavor = Flavor(name, cores, gib * 1024)
        count = min(
            rng.randint(*_choose_weighted(rng, _SERVERS)), hosts * 3 // 4
        )
    policy = _choose_policy(rng, flavor, count, hosts)
    lifetime = _choose_weighted(rng, _LIFETIMES)
    used = 1 if rng.random() < _FULL_LIFETIME_FRACTION else rng.uniform(0.1, 1)
    return Submission(
        build_request(project, flavor, count, policy),
        count * flavor.vcpus,
        lifetime,
        round(used * lifetime),
        preemptible,
        large,
        round(rng.expovariate(1 / _MEAN_DELAY)),
    )


def _choose_policy(
    rng: random.Random, flavor: Flavor, count: int, hosts: int
) -> dict[str, str] | None:
    """Give two in five groups a hard policy that an empty cloud satisfies."""
    if count == 1 or rng.random() >= 0.4:
        return None
    candidates = [{'type': 'spread', 'level': 'rack'}]
    if count <= hosts // 2:
        candidates.append({'type': 'anti-affinity', 'level': 'host'})
    if count * flavor.vcpus <= hosts // RACKS * CORES // 2:
        candidates.append({'type': 'affinity', 'level': 'rack'})
    return rng.choice(candidates)


def _choose_weighted(rng: random.Random, weights: dict):
    return rng.choices(list(weights), list(weights.values()))[0]
