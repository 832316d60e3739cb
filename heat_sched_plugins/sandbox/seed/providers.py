"""Synchronize Placement's providers with the hosts of a cloud file."""

import uuid
from collections.abc import Mapping, Set

import tenacity
from keystoneauth1 import exceptions

from heat_sched_plugins.clients.compute_hosts import NOVA_TRAIT_PREFIXES
from heat_sched_plugins.clients.placement import NO_LIMIT
from heat_sched_plugins.model.cloud import Host, Inventory, Provider
from heat_sched_plugins.sandbox.seed import blazar
from heat_sched_plugins.sandbox.seed.api import ApiClient

#: By provider UUID, its generation and the state it had at that generation.
ProviderStates = dict[str, tuple[int, object]]

#: The project and user of the allocations that represent ``used``.
_USAGE_OWNER = 'sandbox-others'

# Nova may update a provider concurrently. For traits, Placement then
# responds with 500 instead of 409.
_retry_on_conflict = tenacity.retry(
    retry=tenacity.retry_if_exception_type(
        (exceptions.Conflict, exceptions.InternalServerError)
    ),
    stop=tenacity.stop_after_attempt(3),
    reraise=True,
)


def sync_providers(
    api: ApiClient, hosts: list[Host], known_states: ProviderStates
) -> set[str]:
    """Set the inventories, traits, child providers and usage of hosts.

    :param known_states: updated in place. A provider whose generation and
        desired state are the same as in the previous call is skipped.
    :returns: the names of the hosts whose resources Nova must audit again.
    """
    records = api.placement('GET', '/resource_providers')['resource_providers']
    if 'blazar' in api.sandbox.extras:
        records = [
            record for record in records if not blazar.owns_provider(record)
        ]
    records_by_name = {record['name']: record for record in records}

    def sync_if_changed(
        name: str, desired: Host | Provider, consumer_count: int
    ) -> bool:
        record = records_by_name[name]
        state = (
            record['generation'],
            (desired.traits, dict(desired.inventory), consumer_count),
        )
        if known_states.get(record['uuid']) == state:
            return False
        is_resized = _sync_provider(
            api, record['uuid'], desired, consumer_count
        )
        # Deleting an allocation does not increment the generation, so it
        # cannot tell whether a provider still has its usage.
        has_usage = any(item.used for item in desired.inventory.values())
        known_states.pop(record['uuid'], None)
        if not has_usage:
            known_states[record['uuid']] = state
        return is_resized

    resized_hosts = set()
    for host in hosts:
        root_uuid = records_by_name[host.name]['uuid']
        children = {
            get_child_name(host, child): child for child in host.children
        }
        for record in records:
            is_child = record['parent_provider_uuid'] == root_uuid
            if is_child and record['name'] not in children:
                _set_usage(api, record['uuid'], [])
                api.placement('DELETE', _get_provider_path(record['uuid']))
                resized_hosts.add(host.name)
        if sync_if_changed(host.name, host, max(host.server_count, 1)):
            resized_hosts.add(host.name)
        for name, child in children.items():
            if name not in records_by_name:
                body = {'name': name, 'parent_provider_uuid': root_uuid}
                records_by_name[name] = api.placement(
                    'POST', '/resource_providers', body
                )
            sync_if_changed(name, child, 1)
    return resized_hosts


def get_child_name(host: Host, child: Provider) -> str:
    """Return a provider name that is unique, as Placement requires."""
    if child.name.startswith(host.name):
        return child.name
    return f'{host.name}_{child.name}'


@_retry_on_conflict
def _sync_provider(
    api: ApiClient,
    provider_uuid: str,
    desired: Host | Provider,
    consumer_count: int,
) -> bool:
    """Update one provider; return whether an inventory was replaced."""
    path = _get_provider_path(provider_uuid, 'traits')
    current_traits = set(api.placement('GET', path)['traits'])
    desired_traits = desired.traits | {
        trait
        for trait in current_traits
        if trait.startswith(NOVA_TRAIT_PREFIXES)
    }
    if current_traits != desired_traits:
        _create_custom_names(api, 'traits', desired_traits - current_traits)
        _put_subresource(api, provider_uuid, 'traits', sorted(desired_traits))

    path = _get_provider_path(provider_uuid, 'inventories')
    initial = current = api.placement('GET', path)['inventories']
    inventories = {
        name: _serialize_inventory(inventory)
        for name, inventory in desired.inventory.items()
    }
    new_classes = inventories.keys() - current.keys()
    _create_custom_names(api, 'resource_classes', new_classes)
    usage = _split_usage(desired.inventory, consumer_count)
    if usage != _get_usage(api, provider_uuid):
        _set_usage(api, provider_uuid, [])
        if usage:
            # Existing usage may violate the unit limits or exceed the total.
            current = {name: {'total': NO_LIMIT} for name in inventories}
            _put_subresource(api, provider_uuid, 'inventories', current)
            _set_usage(api, provider_uuid, usage)
    if current != inventories:
        _put_subresource(api, provider_uuid, 'inventories', inventories)
    return bool(initial) and initial != inventories


def _serialize_inventory(inventory: Inventory) -> dict[str, float]:
    return {
        # Placement rejects a total of 0.
        'total': inventory.physical_total or 1,
        'reserved': inventory.reserved if inventory.physical_total else 1,
        'allocation_ratio': inventory.allocation_ratio,
        'min_unit': inventory.min_unit,
        'max_unit': inventory.max_unit or NO_LIMIT,
        'step_size': inventory.step_size,
    }


def _split_usage(
    inventories: Mapping[str, Inventory], consumer_count: int
) -> list[dict[str, int]]:
    """Divide ``used`` evenly among the servers that it represents."""
    allocations = (
        {
            name: amount
            for name, inventory in inventories.items()
            if (amount := len(range(index, inventory.used, consumer_count)))
        }
        for index in range(consumer_count)
    )
    return [resources for resources in allocations if resources]


def _get_consumer_uuid(provider_uuid: str, index: int) -> str:
    return str(uuid.uuid5(uuid.UUID(provider_uuid), str(index)))


def _get_usage(api: ApiClient, provider_uuid: str) -> list[dict[str, int]]:
    path = _get_provider_path(provider_uuid, 'allocations')
    allocations = api.placement('GET', path)['allocations']
    consumer_uuids = (
        _get_consumer_uuid(provider_uuid, index)
        for index in range(len(allocations))
    )
    return [
        allocations[consumer_uuid]['resources']
        for consumer_uuid in consumer_uuids
        if consumer_uuid in allocations
    ]


def _set_usage(
    api: ApiClient, provider_uuid: str, usage: list[dict[str, int]]
) -> None:
    for index in range(len(_get_usage(api, provider_uuid))):
        consumer_uuid = _get_consumer_uuid(provider_uuid, index)
        api.placement('DELETE', f'/allocations/{consumer_uuid}')
    if usage:
        allocations = {
            _get_consumer_uuid(provider_uuid, index): {
                'allocations': {provider_uuid: {'resources': resources}},
                'project_id': _USAGE_OWNER,
                'user_id': _USAGE_OWNER,
                'consumer_type': 'INSTANCE',
                'consumer_generation': None,
            }
            for index, resources in enumerate(usage)
        }
        api.placement('POST', '/allocations', allocations)


def _create_custom_names(
    api: ApiClient, collection: str, names: Set[str]
) -> None:
    for name in names:
        if name.startswith('CUSTOM_'):
            api.placement('PUT', f'/{collection}/{name}')


def _put_subresource(
    api: ApiClient, provider_uuid: str, subresource: str, value: object
) -> None:
    record = api.placement('GET', _get_provider_path(provider_uuid))
    body = {
        subresource: value,
        'resource_provider_generation': record['generation'],
    }
    api.placement('PUT', _get_provider_path(provider_uuid, subresource), body)


def _get_provider_path(provider_uuid: str, *segments: str) -> str:
    return '/'.join(['/resource_providers', provider_uuid, *segments])
