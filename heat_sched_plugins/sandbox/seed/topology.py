"""Synchronize the sandbox's hosts with a ``Cloud``, with minimal changes."""

import collections

from heat_sched_plugins.filters import REPLICA_AGGREGATE_NAME
from heat_sched_plugins.model.cloud import (
    DEFAULT_ZONE,
    HOST,
    ZONE,
    Cloud,
    Host,
    Kind,
)
from heat_sched_plugins.sandbox import hardware, volume_backends
from heat_sched_plugins.sandbox.seed import blazar, providers
from heat_sched_plugins.sandbox.seed.api import ApiClient


def sync_topology(
    api: ApiClient,
    cloud: Cloud,
    known_states: providers.ProviderStates | None = None,
) -> None:
    """Update aggregates, providers and service statuses to match ``cloud``.

    :param known_states: see ``providers.sync_providers``.
    """
    hosts = [host for host in cloud.hosts if host.kind is Kind.SERVER]
    # Sequential, since each step increments the same provider generations.
    _sync_aggregates(api, hosts)
    resized_hosts = providers.sync_providers(
        api, hosts, {} if known_states is None else known_states
    )
    resized_hosts |= hardware.store_reports(api.sandbox, hosts)
    _sync_compute_services(api, hosts, resized_hosts)
    _sync_volume_services(api, cloud)


def _sync_aggregates(api: ApiClient, hosts: list[Host]) -> None:
    """Maintain one aggregate for each metadata key and value."""
    desired_hosts = collections.defaultdict(set)
    for host in hosts:
        pairs = [
            ('availability_zone' if level == ZONE else level, domain)
            for level, domain in host.domains.items()
            if level != HOST
        ]
        for key, values in host.metadata.items():
            pairs += [(key, value) for value in values]
        for pair in pairs:
            if pair != ('availability_zone', DEFAULT_ZONE):
                desired_hosts[pair].add(host.get_domain(HOST))

    def post_action(aggregate_id: int, action: str, **body: object) -> None:
        path = f'/os-aggregates/{aggregate_id}/action'
        api.nova('POST', path, {action: body})

    # Remove hosts first, since Nova rejects a host in two zones.
    aggregates = {}
    for aggregate in api.nova('GET', '/os-aggregates')['aggregates']:
        if aggregate['name'] == REPLICA_AGGREGATE_NAME:
            continue  # Nova's scheduler deletes it.
        if 'blazar' in api.sandbox.extras and blazar.owns_aggregate(aggregate):
            continue
        pairs = list(aggregate['metadata'].items())
        surplus_hosts = set(aggregate['hosts'])
        is_managed = len(pairs) == 1 and (
            aggregate['name'] == '='.join(pairs[0])
        )
        if is_managed:
            aggregates[pairs[0]] = aggregate
            surplus_hosts -= desired_hosts.get(pairs[0], set())
        for name in surplus_hosts:
            post_action(aggregate['id'], 'remove_host', host=name)
        if not is_managed:
            api.nova('DELETE', f'/os-aggregates/{aggregate["id"]}')

    for (key, value), names in desired_hosts.items():
        if not (aggregate := aggregates.get((key, value))):
            body = {'aggregate': {'name': f'{key}={value}'}}
            aggregate = api.nova('POST', '/os-aggregates', body)['aggregate']
            post_action(aggregate['id'], 'set_metadata', metadata={key: value})
        for name in names.difference(aggregate.get('hosts', ())):
            post_action(aggregate['id'], 'add_host', host=name)


def _sync_compute_services(
    api: ApiClient, hosts: list[Host], resized_hosts: set[str]
) -> None:
    hosts_by_service = {host.get_domain(HOST): host for host in hosts}
    response = api.nova('GET', '/os-services?binary=nova-compute')
    for service in response['services']:
        host = hosts_by_service[service['host']]
        path = f'/os-services/{service["id"]}'
        is_down = host.unavailable_reason == 'down'
        is_disabled = host.unavailable_reason and not is_down
        status = 'disabled' if is_disabled else 'enabled'
        # Nova sends a status change to a compute service only if it is up.
        if was_down := service['forced_down'] and not is_down:
            api.nova('PUT', path, {'forced_down': False})
        needs_audit = was_down or host.name in resized_hosts
        if needs_audit or service['status'] != status:
            api.nova('PUT', path, {'status': status})
        if is_down and not service['forced_down']:
            api.nova('PUT', path, {'forced_down': True})


def _sync_volume_services(api: ApiClient, cloud: Cloud) -> None:
    pools_by_backend = volume_backends.group_pools_by_backend(cloud)
    response = api.cinder('GET', '/os-services?binary=cinder-volume')
    for service in response['services']:
        pools = pools_by_backend[service['host']]
        is_disabled = all(pool.unavailable_reason for pool in pools)
        if is_disabled == (service['status'] == 'disabled'):
            continue
        # In Cinder 29 the enable and disable calls have no effect.
        body = {'host': service['host']}
        if is_disabled:
            body |= {'binary': 'cinder-volume', 'disabled_reason': 'sandbox'}
            api.cinder('PUT', '/os-services/disable-log-reason', body)
        else:
            api.cinder('PUT', '/os-services/freeze', body)
            api.cinder('PUT', '/os-services/thaw', body)
