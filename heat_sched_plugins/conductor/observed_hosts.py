"""Steer a plan to the hosts that Nova is known to accept.

An observation may be stale or incomplete, so it never makes a request
infeasible: the request is solved without it first, and that solution is kept
if no restricted request has an acceptable one.
"""

import dataclasses
import functools
import random
from collections.abc import Callable, Iterator, Mapping, Set

from heat_sched_plugins import checker, exception, planning
from heat_sched_plugins.model.cloud import Cloud, Host
from heat_sched_plugins.model.host_observation import HostObservation
from heat_sched_plugins.model.problem import Shape
from heat_sched_plugins.model.request import Member, Request
from heat_sched_plugins.planning import matching

#: From this number of failing hosts on, their cause is assumed to be shared.
_MIN_CORRELATED_FAILURES = 2

Solve = Callable[[Request, Cloud], planning.Outcome]
#: By member path, the hosts that the member must not use.
_Exclusions = Mapping[str, frozenset[str]]


class ObservedHostSolver:
    """Solves requests under the observations of their members.

    :param observations: by the path of a server to create.
    :param retries_rejected_hosts: whether a host that Nova's scheduler has
        rejected may be tried again, if the request has no other solution.
    """

    def __init__(
        self,
        observations: Mapping[str, HostObservation],
        retries_rejected_hosts: bool = False,
    ) -> None:
        self._observations = observations
        self._retries_rejected_hosts = retries_rejected_hosts

    def solve(
        self, request: Request, cloud: Cloud, solve: Solve
    ) -> planning.Outcome:
        """Return the outcome that Nova is most likely to accept.

        :param solve: solves a request as it is given.
        """
        members = {
            path: member
            for path, member in request.members.items()
            if not member.host and path in self._observations
        }
        if not members:
            return solve(request, cloud)
        request = self._randomize_retries(request, cloud, members)
        outcome = solve(request, cloud)
        if not outcome.assessment:
            retried = {
                path: self._allow_retries(request.members[path])
                for path in members
            }
            retry_request = _replace_members(request, retried)
            if retry_request == request:
                return outcome
            request, retry_outcome = retry_request, solve(retry_request, cloud)
            if not retry_outcome.assessment:
                return outcome
            outcome = retry_outcome
        return self._restrict_outcome(request, cloud, members, outcome, solve)

    def _allow_retries(self, member: Member) -> Member:
        """Stop excluding the hosts whose failure may have been transient."""
        failed_builds = self._observations[member.path].failed_builds
        avoid_hosts = member.avoid_hosts.difference(failed_builds)
        if self._retries_rejected_hosts:
            avoid_hosts = frozenset()
        return dataclasses.replace(member, avoid_hosts=avoid_hosts)

    def _restrict_outcome(
        self,
        request: Request,
        cloud: Cloud,
        members: Mapping[str, Member],
        outcome: planning.Outcome,
        solve: Solve,
    ) -> planning.Outcome:
        """Return the solution under the strictest acceptable exclusions."""
        assert outcome.assessment
        has_rejection = any(
            self._observations[path].has_rejection for path in members
        )
        narrowed_outcome = previous_exclusions = None
        for exclusions in self._iter_exclusions(cloud, members):
            if exclusions == previous_exclusions:
                continue
            previous_exclusions = exclusions
            placements = outcome.result.placements
            if not any(placements[p] in exclusions[p] for p in members):
                return outcome
            restricted = solve(_exclude_hosts(request, exclusions), cloud)
            if not restricted.assessment:
                continue
            try:
                assessment = checker.validate_plan(
                    outcome.problem, restricted.result.placements
                )
            except exception.BackendFailed:
                # A hard policy balances over fewer domains than it would
                # without the exclusions. Only a rejection justifies that.
                if has_rejection:
                    narrowed_outcome = narrowed_outcome or restricted
                continue
            if has_rejection or _get_cost(assessment) <= _get_cost(
                outcome.assessment
            ):
                return dataclasses.replace(
                    restricted, problem=outcome.problem, assessment=assessment
                )
        return narrowed_outcome or outcome

    def _iter_exclusions(
        self, cloud: Cloud, members: Mapping[str, Member]
    ) -> Iterator[_Exclusions]:
        """Yield the exclusions to try, the strictest first."""
        # Equivalent members share one observation, and so one set.
        observations = {id(o): o for o in self._observations.values()}
        unobserved_hosts = {
            key: frozenset(
                h.name for h in cloud.hosts if not observation.allows_host(h)
            )
            for key, observation in observations.items()
        }

        @functools.cache
        def build_exclusion(
            key: int, kept_hosts: frozenset[str | None], avoids_failures: bool
        ) -> frozenset[str]:
            hosts = unobserved_hosts[key] - kept_hosts
            failed_builds = observations[key].failed_builds
            return hosts.union(failed_builds) if avoids_failures else hosts

        # Placement omits a host that the stack's own placeholders fill.
        planned_hosts = frozenset(m.previous_host for m in members.values())
        keys = {path: id(self._observations[path]) for path in members}
        yield {p: build_exclusion(keys[p], frozenset(), True) for p in members}
        yield {
            path: build_exclusion(
                keys[path],
                unobserved_hosts[keys[path]] & {member.previous_host},
                True,
            )
            for path, member in members.items()
        }
        for avoids_failures in (True, False):
            yield {
                path: build_exclusion(key, planned_hosts, avoids_failures)
                for path, key in keys.items()
            }

    def _randomize_retries(
        self, request: Request, cloud: Cloud, members: Mapping[str, Member]
    ) -> Request:
        """Give each member whose build failed a pseudorandom preferred host.

        Hosts that fail builds stay empty, so the solver's own order would
        select one after another. Hosts that run servers are preferred.
        """
        retried = [
            member
            for path, member in members.items()
            if member.previous_host in member.avoid_hosts
            and len(self._observations[path].failed_builds)
            >= _MIN_CORRELATED_FAILURES
        ]
        if not retried:
            return request
        problem = matching.build_problem(request, cloud)
        preferred: dict[str, Member] = {}
        used_hosts: set[str] = set()
        for member in retried:
            observation = self._observations[member.path]
            shape = problem.shapes[member.path]
            candidates = _list_hosts_with_capacity(
                problem.cloud,
                shape,
                shape.hosts - used_hosts - observation.failed_builds.keys(),
            )
            candidates = list(filter(observation.allows_host, candidates))
            if candidates := (
                [host for host in candidates if host.server_count]
                or candidates
            ):
                generator = random.Random(
                    f'{member.path} {member.previous_host}'
                )
                host_name = generator.choice(candidates).name
                used_hosts.add(host_name)
                preferred[member.path] = dataclasses.replace(
                    member, previous_host=host_name
                )
        return _replace_members(request, preferred)


def _list_hosts_with_capacity(
    cloud: Cloud, shape: Shape, host_names: Set[str]
) -> list[Host]:
    return [
        host
        for host in cloud.hosts
        if host.name in host_names
        and all(
            name in host.inventory and host.inventory[name].free >= amount
            for name, amount in shape.demand.items()
        )
    ]


def _exclude_hosts(request: Request, exclusions: _Exclusions) -> Request:
    unite_sets = functools.cache(frozenset[str].union)
    members = {
        path: dataclasses.replace(
            request.members[path],
            avoid_hosts=unite_sets(hosts, request.members[path].avoid_hosts),
        )
        for path, hosts in exclusions.items()
    }
    return _replace_members(request, members)


def _replace_members(
    request: Request, members: Mapping[str, Member]
) -> Request:
    return dataclasses.replace(request, members={**request.members, **members})


def _get_cost(assessment: checker.Assessment) -> tuple[int, int]:
    return assessment.soft_cost, assessment.traffic_cost
