"""Assign stacks to regions with the planner, where each region is a host.

The capacity of a region is known only from dry runs. Each rejected combination
of stacks becomes a resource class of which that region has too little.
"""

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from heat_sched_plugins import checker, exception
from heat_sched_plugins.model.cloud import Cloud, Flavor, Host, Inventory
from heat_sched_plugins.model.formatting import format_names
from heat_sched_plugins.model.problem import Result
from heat_sched_plugins.model.request import Group, Member, Policy, Request
from heat_sched_plugins.planning import matching, planner

REGION = 'region'

#: The maximum number of dry runs for one plan.
MAX_DRY_RUNS = 128

#: The capacity of each resource class, which no request exhausts.
_CAPACITY = 10_000
_FLAVOR = Flavor('stack', vcpus=1, ram=1)

#: Takes a region and paths. Returns why they do not fit together, or None.
DryRun = Callable[[str, Sequence[str]], str | None]


class RegionUnavailable(exception.ServiceUnavailable):
    """A region's Heat cannot tell whether a stack fits."""


class _Limit(NamedTuple):
    """At most ``max_count`` of ``paths`` fit in ``region``."""

    region: str
    paths: Collection[str]
    max_count: int


def build_request(
    groups: Mapping[str, Group],
    policies: Sequence[Policy],
    regions: Mapping[str, str | None],
    preferred_regions: Mapping[str, str] | None = None,
) -> Request:
    """Return a request for the members that ``regions`` has.

    :param regions: by path, the member's region; None if it is to be chosen.
    """
    members = {
        path: Member(
            path,
            flavor=_FLAVOR,
            host=region,
            previous_host=(preferred_regions or {}).get(path),
        )
        for path, region in regions.items()
    }
    known_paths = members.keys() | groups.keys()
    restricted_groups = {
        path: Group(path, tuple(m for m in group.members if m in known_paths))
        for path, group in groups.items()
    }
    return Request(members, restricted_groups, tuple(policies))


def assess_regions(
    request: Request, region_names: Collection[str]
) -> checker.Assessment:
    """Assess the policies of a request whose members all have a region."""
    cloud = RegionSearch(request, region_names).build_cloud()
    regions = {path: str(m.host) for path, m in request.members.items()}
    return checker.assess(matching.build_problem(request, cloud), regions)


class RegionSearch:
    """Alternates between the planner and dry runs until both accept a plan.

    :param region_names: the regions that the planner may choose.
    """

    def __init__(
        self, request: Request, region_names: Collection[str]
    ) -> None:
        self._request = request
        self._region_names = region_names
        self._limits: list[_Limit] = []
        self._unavailable: set[str] = set()
        #: By region, why it last rejected a dry run.
        self._reasons: dict[str, str] = {}
        self._dry_run_count = 0

    @property
    def available_regions(self) -> list[str]:
        """The regions that no dry run has found to be unavailable."""
        return [r for r in self._region_names if r not in self._unavailable]

    def assign_regions(
        self, new_members: Mapping[str, Hashable], dry_run: DryRun
    ) -> Mapping[str, str]:
        """Return the region of each member, by path.

        :param new_members: for each stack to create, a key that is equal for
            interchangeable stacks.
        :raises SchedulingFailed: if no assignment fits.
        """
        while True:
            outcome = planner.plan(self._build_request(), self.build_cloud())
            if not outcome.assessment:
                raise self._build_error(self._explain_failure(outcome.result))
            regions = outcome.result.placements
            results = [
                self._verify_region(
                    region,
                    {
                        p: k
                        for p, k in new_members.items()
                        if regions[p] == region
                    },
                    new_members,
                    dry_run,
                )
                for region in sorted({regions[p] for p in new_members})
            ]
            if all(results):
                return regions

    def build_cloud(self) -> Cloud:
        """Return a cloud with one host for each region."""
        used_regions = [m.host for m in self._request.members.values()]
        hosts = []
        for name in dict.fromkeys([*self._region_names, *used_regions]):
            if not name:
                continue
            base = Inventory(_CAPACITY, used_regions.count(name))
            inventory = {'VCPU': base, 'MEMORY_MB': base}
            for index, limit in enumerate(self._limits):
                free = limit.max_count if limit.region == name else _CAPACITY
                # A full host counts in a spread, unlike one that is too small.
                inventory[f'CUSTOM_LIMIT_{index}'] = Inventory(
                    _CAPACITY, _CAPACITY - free
                )
            is_available = name in self.available_regions
            reason = None if is_available else 'are unavailable'
            hosts.append(
                Host(
                    name, inventory, {REGION: name}, unavailable_reason=reason
                )
            )
        return Cloud(tuple(hosts), levels=(REGION,))

    def _build_request(self) -> Request:
        members = {}
        for path, member in self._request.members.items():
            specs = {
                f'resources:CUSTOM_LIMIT_{index}': '1'
                for index, limit in enumerate(self._limits)
                if path in limit.paths
            }
            flavor = dataclasses.replace(_FLAVOR, extra_specs=specs)
            members[path] = dataclasses.replace(member, flavor=flavor)
        return dataclasses.replace(self._request, members=members)

    def _verify_region(
        self,
        region: str,
        assigned: Collection[str],
        new_members: Mapping[str, Hashable],
        dry_run: DryRun,
    ) -> bool:
        """Return whether the stacks fit, or else record what does not."""
        if region in self._unavailable:
            return True  # It has only the members that name it.
        try:
            if not (paths := self._find_conflict(region, assigned, dry_run)):
                return True
        except RegionUnavailable as error:
            self._unavailable.add(region)
            self._reasons[region] = str(error)
            return False
        members = self._request.members
        movable = [path for path in paths if not members[path].host]
        if not movable:
            raise self._build_error(
                f'The region of {format_names(paths)} is fixed.'
            )
        max_count = len(movable) - 1
        if len(keys := {new_members[path] for path in movable}) == 1:
            movable = [
                path
                for path, key in new_members.items()
                if key in keys and not members[path].host
            ]
        self._limits.append(_Limit(region, movable, max_count))
        return False

    def _find_conflict(
        self, region: str, paths: Collection[str], dry_run: DryRun
    ) -> list[str]:
        """Return a minimal subset that the region rejects; empty if none."""

        def is_rejected(subset: Sequence[str]) -> bool:
            self._dry_run_count += 1
            if self._dry_run_count > MAX_DRY_RUNS:
                raise self._build_error(
                    f'The search stopped after {MAX_DRY_RUNS} dry runs.'
                )
            if reason := dry_run(region, subset):
                self._reasons[region] = (
                    f'{region} rejects {format_names(subset)}: {reason}'
                )
            return bool(reason)

        conflict = list(paths)
        if not is_rejected(conflict):
            return []
        for path in paths:
            remaining = [other for other in conflict if other != path]
            if remaining and is_rejected(remaining):
                conflict = remaining
        return conflict

    def _explain_failure(self, result: Result) -> str:
        """Replace the planner's reason, which describes hosts and flavors."""
        regions = format_names(self.available_regions) or 'none'
        if not result.conflict:
            return f'The available regions are: {regions}.'
        return (
            f'{format_names(result.conflict)} cannot be satisfied in the '
            f'available regions: {regions}.'
        )

    def _build_error(self, cause: str) -> exception.SchedulingFailed:
        members = format_names(self._request.members)
        return exception.SchedulingFailed(
            ' '.join(
                [
                    f'No assignment of regions fits {members}. {cause}',
                    *(f'{r.rstrip(".")}.' for r in self._reasons.values()),
                ]
            )
        )
