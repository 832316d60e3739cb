"""Read the state of all resource providers with bulk requests.

* One list request returns all names and generations.
* Allocation candidates contain the capacity, usage and traits of every
  provider tree that has a free unit of the requested resource class.
* A list request for an amount applies the unit limits.

Everything else takes a request for each provider, so it is read on demand and
reused by later snapshots. Every change except the deletion of an allocation
increments a provider's generation, and the usage reveals a deletion.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from typing import Any, TypedDict

from heat_sched_plugins.clients.host_details import Demand
from heat_sched_plugins.clients.placement import PlacementClient
from heat_sched_plugins.clients.provider_state import ProviderState

#: Every compute node except a bare-metal one has this resource class.
_FIRST_QUERY = 'MEMORY_MB:1'
#: One request for a single provider costs as much as this many providers in a
#: response with allocation candidates.
_SINGLE_FETCH_COST = 100
#: Fewer than the ten connections in a session's pool.
_THREAD_COUNT = 8


class _ProviderRecord(TypedDict):
    uuid: str
    name: str
    root_provider_uuid: str
    generation: int


class ProviderReader:
    """Reads the providers for one snapshot. The constructor reads in bulk.

    :param previous_states: the ``states`` of an earlier reader.
    """

    def __init__(
        self,
        placement: PlacementClient,
        previous_states: Mapping[str, ProviderState],
    ) -> None:
        self._placement = placement
        self._sent_queries: set[str] = set()
        #: By UUID, in Placement's order.
        self.states = {
            record['uuid']: _build_state(
                record, previous_states.get(record['uuid'])
            )
            for record in self._list_providers()
        }
        self._read_summaries(_FIRST_QUERY)
        self._read_remaining_providers()

    def load_inventories(self, states: Iterable[ProviderState]) -> None:
        """Read the ``inventories`` of the states that lack them."""

        def load(state: ProviderState) -> None:
            state.inventories = self._fetch_subresource(state, 'inventories')

        _run_in_threads(load, [s for s in states if s.inventories is None])

    def load_allocations(self, states: Iterable[ProviderState]) -> None:
        """Read the ``allocations`` of the states that lack them."""

        def load(state: ProviderState) -> None:
            state.allocations = self._placement.get_provider_allocations(
                state.uuid
            )

        _run_in_threads(load, [s for s in states if s.allocations is None])

    def list_aggregate_members(
        self, states: Sequence[ProviderState], aggregate_uuids: Iterable[str]
    ) -> dict[str, list[ProviderState]]:
        """Return those of ``states`` that are in each aggregate.

        It takes a request for each provider or each aggregate, whichever are
        fewer.
        """

        def load(state: ProviderState) -> None:
            uuids = self._fetch_subresource(state, 'aggregates')
            state.aggregates = frozenset(uuids)

        members: dict[str, list[ProviderState]]
        members = {uuid: [] for uuid in aggregate_uuids}
        unread = [state for state in states if state.aggregates is None]
        if len(unread) > len(members):
            for uuid in members:
                listed = self._list_provider_uuids(member_of=uuid)
                members[uuid] = [s for s in states if s.uuid in listed]
            return members
        _run_in_threads(load, unread)
        for state in states:
            for uuid in members.keys() & (state.aggregates or ()):
                members[uuid].append(state)
        return members

    def test_demands(self, demands: Iterable[Demand]) -> None:
        """Set ``rejected_amounts`` where a demand fits but is not allowed.

        One request tests a whole demand. Only if it omits a provider do
        further requests find the amount that the provider rejects.
        """
        list_accepting = functools.cache(self._list_accepting_providers)
        rejections = []
        for demand in demands:
            for state in self.states.values():
                if state.inventories is None and (
                    amounts := state.get_fitting_amounts(demand)
                ):
                    if state.uuid in list_accepting(amounts):
                        continue
                    rejections += [
                        (state, *pair)
                        for pair in amounts
                        if state.uuid not in list_accepting(frozenset([pair]))
                    ]
        if not rejections:
            return
        # A provider is also omitted if it was filled after its summary.
        generations = {
            record['uuid']: record['generation']
            for record in self._list_providers()
        }
        changed = set()
        for state, resource_class, amount in rejections:
            if generations.get(state.uuid) == state.generation:
                known = state.rejected_amounts.get(resource_class, frozenset())
                state.rejected_amounts[resource_class] = known | {amount}
            else:
                changed.add(state)
        self.load_inventories(changed)

    def _read_summaries(self, query: str) -> None:
        self._sent_queries.add(query)
        response = self._placement.get_json(
            '/allocation_candidates', resources=query
        )
        trait_sets: dict[frozenset[str], frozenset[str]] = {}
        for uuid, summary in response['provider_summaries'].items():
            state = self.states.get(uuid)
            if state is None or state.summary is not None:
                continue
            traits = frozenset(summary['traits'])
            state.traits = trait_sets.setdefault(traits, traits)
            state.summary = summary['resources']
            usage = {
                resource_class: resource['used']
                for resource_class, resource in summary['resources'].items()
                if resource['used']
            }
            if not usage:
                state.allocations = {}
            elif state.allocations is not None and state.get_usage() != usage:
                state.allocations = None

    def _read_remaining_providers(self) -> None:
        """Read the providers that the first query has not returned.

        The inventories of a sample show which other queries would return them.
        """
        remaining = [s for s in self.states.values() if s.summary is None]
        sample_size = 1
        while True:
            remaining = [s for s in remaining if s.summary is None]
            unread = [s for s in remaining if s.inventories is None]
            if query := self._select_query(remaining, len(unread)):
                self._read_summaries(query)
            elif unread:
                self.load_inventories(unread[:sample_size])
                sample_size *= 2
            else:
                break
        for state in self._find_possibly_stale_providers(remaining):
            state.allocations = None
        self.load_allocations(remaining)

        def load_traits(state: ProviderState) -> None:
            state.traits = frozenset(self._fetch_subresource(state, 'traits'))

        _run_in_threads(
            load_traits, [state for state in remaining if state.traits is None]
        )

    def _select_query(
        self, states: Iterable[ProviderState], unread_count: int
    ) -> str | None:
        """Return an unsent query that is cheaper than single requests."""
        provider_counts = collections.Counter(
            query
            for state in states
            for query, fits in state.build_minimal_queries().items()
            if fits and query not in self._sent_queries
        )
        for query, provider_count in provider_counts.most_common(1):
            saved_cost = (provider_count + unread_count) * _SINGLE_FETCH_COST
            if saved_cost >= len(self.states):
                return query
        return None

    def _find_possibly_stale_providers(
        self, states: Iterable[ProviderState]
    ) -> list[ProviderState]:
        """Return the states, of those with no summary, to read again."""
        partly_used, full = [], []
        queries: set[str] = set()
        for state in states:
            if not state.allocations:
                continue  # No allocation can be stale, or all are read anyway.
            fits_by_query = state.build_minimal_queries()
            if any(fits_by_query.values()):
                partly_used.append(state)
            else:
                full.append(state)
                queries.update(fits_by_query)
        if len(full) <= len(queries):
            return partly_used + full
        # No configuration option truncates this list, unlike the candidates.
        with_free_capacity = {
            uuid
            for query in queries
            for uuid in self._list_provider_uuids(resources=query)
        }
        return partly_used + [s for s in full if s.uuid in with_free_capacity]

    def _fetch_subresource(self, state: ProviderState, name: str) -> Any:
        return self._placement.get_provider_subresource(state.uuid, name)

    def _list_accepting_providers(self, amounts: Demand) -> set[str]:
        query = ','.join(f'{name}:{amount}' for name, amount in amounts)
        return self._list_provider_uuids(resources=query)

    def _list_provider_uuids(self, **query: str) -> set[str]:
        return {record['uuid'] for record in self._list_providers(**query)}

    def _list_providers(self, **query: str) -> list[_ProviderRecord]:
        response = self._placement.get_json('/resource_providers', **query)
        records: list[_ProviderRecord] = response['resource_providers']
        return records


def _build_state(
    record: _ProviderRecord, previous: ProviderState | None
) -> ProviderState:
    state = ProviderState(
        record['uuid'],
        record['name'],
        record['root_provider_uuid'],
        record['generation'],
    )
    if previous and previous.generation == state.generation:
        state.traits = previous.traits
        state.inventories = previous.inventories
        state.allocations = previous.allocations
        state.aggregates = previous.aggregates
    return state


def _run_in_threads(
    load: Callable[[ProviderState], None], states: Sequence[ProviderState]
) -> None:
    with futures.ThreadPoolExecutor(_THREAD_COUNT) as pool:
        list(pool.map(load, states))
