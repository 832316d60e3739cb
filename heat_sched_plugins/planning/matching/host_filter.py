"""Filter many hosts, evaluating a predicate once per equivalence class."""

import itertools
from collections import defaultdict
from collections.abc import (
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
    Set,
)
from typing import Any, NamedTuple

from heat_sched_plugins.model.cloud import Host

#: A key function, followed by the arguments that it takes after the host.
#: Unlike a closure, it can be compared and cached.
HostKey = tuple[Callable[..., Hashable], *tuple[Any, ...]]


class HostPredicate(NamedTuple):
    """A condition on hosts whose result depends only on ``key``."""

    #: Describes the rejected hosts, as in "31 lack trait X". It must not
    #: contain a host name.
    reason: str
    key: HostKey
    host_passes: Callable[[Host], bool]


class HostDenylist(NamedTuple):
    """A condition that rejects hosts by name."""

    reason: str
    host_names: Set[str]


def build_predicate(
    reason: str, key: HostKey, value_passes: Callable[[Any], bool]
) -> HostPredicate:
    """Return a predicate that tests the host's value of ``key``."""
    get_value, *arguments = key
    return HostPredicate(
        reason, key, lambda host: value_passes(get_value(host, *arguments))
    )


class HostFilterIndex:
    """Caches the equivalence classes of a list of hosts under each key."""

    def __init__(self, hosts: Sequence[Host]) -> None:
        self._hosts = hosts
        self.host_names = frozenset([host.name for host in hosts])
        self._representatives: dict[HostKey, dict[Hashable, Host]] = {}
        self._classes: dict[HostKey, dict[Hashable, list[str]]] = {}
        self._interned_sets = {self.host_names: self.host_names}

    def filter_hosts(
        self, predicates: Iterable[HostPredicate | HostDenylist]
    ) -> tuple[frozenset[str], dict[str, int]]:
        """Return the hosts that pass, and the number rejected by each reason.

        A host is counted under the first predicate that rejects it.
        """
        remaining = self.host_names
        rejected_counts: dict[str, int] = defaultdict(int)
        for predicate in predicates:
            if rejected := self._get_rejected_hosts(predicate):
                previous_count = len(remaining)
                remaining = remaining.difference(*rejected)
                if count := previous_count - len(remaining):
                    rejected_counts[predicate.reason] += count
        # Interning lets later comparisons of equal sets succeed by identity.
        remaining = self._interned_sets.setdefault(remaining, remaining)
        return remaining, dict(rejected_counts)

    def get_representatives(self, key: HostKey) -> list[Host]:
        """Return one host for each value of ``key``."""
        return list(self._index_values(key).values())

    def _get_rejected_hosts(
        self, predicate: HostPredicate | HostDenylist
    ) -> list[Iterable[str]]:
        if isinstance(predicate, HostDenylist):
            return [predicate.host_names]
        return [
            self._partition_hosts(predicate.key)[value]
            for value, host in self._index_values(predicate.key).items()
            if not predicate.host_passes(host)
        ]

    def _index_values(self, key: HostKey) -> dict[Hashable, Host]:
        """Return one host for each value. Most keys need no partition."""
        if key not in self._representatives:
            self._representatives[key] = dict(
                zip(self._iter_values(key), self._hosts, strict=True)
            )
        return self._representatives[key]

    def _partition_hosts(self, key: HostKey) -> dict[Hashable, list[str]]:
        """Return the host names by their value of ``key``."""
        if key not in self._classes:
            classes: dict[Hashable, list[str]] = defaultdict(list)
            for value, host in zip(
                self._iter_values(key), self._hosts, strict=True
            ):
                classes[value].append(host.name)
            self._classes[key] = classes
        return self._classes[key]

    def _iter_values(self, key: HostKey) -> Iterator[Hashable]:
        get_value, *arguments = key
        return map(get_value, self._hosts, *map(itertools.repeat, arguments))
