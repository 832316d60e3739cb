"""Build a request, and the solution that is planted in it."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from heat_sched_plugins.model import policies
from heat_sched_plugins.model.cloud import Cloud, Flavor
from heat_sched_plugins.model.problem import Preference
from heat_sched_plugins.model.request import Group, Member, Policy, Request
from heat_sched_plugins.planning import matching


class Case(NamedTuple):
    request: Request
    cloud: Cloud
    prefer: Preference = Preference.SPREAD
    #: A placement that satisfies every policy outside ``conflict``.
    planted: dict[str, str] | None = None
    #: The policies that conflict, if any.
    conflict: frozenset[str] = frozenset()


class StackBuilder:
    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.groups: dict[str, Group] = {}
        self.policies: list[Policy] = []
        self.planted: dict[str, str] = {}

    def add_server(self, flavor: Flavor, planted_on: str | None = None) -> str:
        path = f's{len(self.members)}'
        self.members[path] = Member(path, flavor=flavor)
        if planted_on:
            self.planted[path] = planted_on
        return path

    def add_group(self, members: Iterable[str]) -> str:
        path = f'g{len(self.groups)}'
        self.groups[path] = Group(path, tuple(members))
        return path

    def add_policy(self, group: str, kind: str, **properties: Any) -> str:
        path = f'p{len(self.policies)}'
        properties['type'] = kind
        self.policies.append(policies.parse_policy(path, group, properties))
        return path

    def build_request(self) -> Request:
        return Request(self.members, self.groups, tuple(self.policies))

    def get_planted_usage(self) -> dict[str, Counter[str]]:
        """Return the planted solution's usage of each host."""
        loads: dict[str, Counter[str]] = {}
        for path, host in self.planted.items():
            demand = matching.get_demand(self.members[path])
            loads.setdefault(host, Counter()).update(demand)
        return loads
