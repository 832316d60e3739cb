"""Resolve command-line targets, ``HOST`` or ``LEVEL=NAME``, to hosts."""

from collections.abc import Iterable

from heat_sched_plugins import exception
from heat_sched_plugins.model.cloud import HOST, Cloud, Host, Kind
from heat_sched_plugins.model.topology import get_outer_levels


def get_service_host(host: Host) -> str:
    """Return the host of a compute node's nova-compute service."""
    return host.service_host or str(host.get_domain(HOST))


def select_hosts(cloud: Cloud, targets: Iterable[str]) -> frozenset[str]:
    """Return the names of the compute nodes that match any target.

    :param targets: each is a node, a service host or ``LEVEL=NAME``. Terms
        that are joined with commas must all match: ``zone=az1,rack=r1``.
    :raises InvalidInput: if a target has an unknown level, matches no node,
        or matches equally named domains of several outer domains.
    """
    nodes = [host for host in cloud.hosts if host.kind is Kind.SERVER]
    return frozenset(
        host.name
        for target in targets
        for host in _match_target(cloud, nodes, target)
    )


def _match_target(cloud: Cloud, nodes: list[Host], target: str) -> list[Host]:
    terms = target.split(',') if '=' in target else [f'{HOST}={target}']
    levels = []
    for term in terms:
        level, _, name = term.partition('=')
        if level not in cloud.all_levels:
            raise exception.InvalidInput(
                f'Target {target} has the unknown level {level}. The levels '
                f'are {", ".join(cloud.all_levels)}.'
            )
        levels.append(level)
        nodes = [
            host
            for host in nodes
            if host.get_domain(level) == name
            or (level == HOST and name in (host.name, host.service_host))
        ]
    if not nodes:
        raise exception.InvalidInput(f'There is no compute host {target}.')
    for level in levels:
        for outer_level in get_outer_levels(level, cloud.levels):
            outer_domains = sorted(
                {host.domains.get(outer_level, '') for host in nodes} - {''}
            )
            if len(outer_domains) > 1:
                raise exception.InvalidInput(
                    f'Target {target} is ambiguous: it matches hosts in '
                    f'{outer_level} {" and ".join(outer_domains)}. Qualify '
                    f'it, as in {outer_level}={outer_domains[0]},{target}.'
                )
    return nodes
