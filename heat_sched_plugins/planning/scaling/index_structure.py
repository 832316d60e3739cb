"""Find the indexes of a ResourceGroup that can exchange their hosts."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from heat_sched_plugins.model.problem import Problem


class IndexStructure:
    """Compares indexes by their members' shapes, groups and policies.

    :param paths: by index, the members and groups at or below it.
    """

    def __init__(
        self, problem: Problem, paths: Mapping[str, Sequence[str]]
    ) -> None:
        self._problem = problem
        self._paths = paths
        self._parents = defaultdict(list)
        for group in problem.request.groups.values():
            for path in group.members:
                self._parents[path].append(group.path)
        self._policies = defaultdict(list)
        for policy in problem.request.policies:
            anonymous = dataclasses.replace(policy, path='', group='')
            self._policies[policy.group].append(repr(anonymous))

    def compute_keys(self, indexes: Sequence[str]) -> list[Hashable]:
        """Return a key for each index; equal keys mean interchangeable."""
        index_counts = Counter(
            group
            for index in indexes
            for group in {
                parent
                for path in self._paths[index]
                for parent in self._parents[path]
            }
        )
        return [self._compute_key(index, index_counts) for index in indexes]

    def _compute_key(self, index: str, index_counts: Counter[str]) -> Hashable:
        """Describe an index by paths that are relative to it.

        :param index_counts: by group, the number of indexes with a member in
            that group.
        """
        groups = self._problem.request.groups
        relative = {p: (p.removeprefix(index),) for p in self._paths[index]}

        def describe_group(path: str) -> Hashable:
            members = (relative.get(p, p) for p in groups[path].members)
            return frozenset(members), tuple(sorted(self._policies[path]))

        def identify_parent(path: str) -> Hashable:
            if path in relative:
                return relative[path]
            # The group of an implicit policy, such as that of a server and
            # its volume, is outside the index but belongs to it alone.
            if index_counts[path] == 1 and not self._parents[path]:
                return describe_group(path)
            return path

        return frozenset(
            (
                relative[path],
                self._problem.shapes.get(path) or describe_group(path),
                frozenset(
                    Counter(map(identify_parent, self._parents[path])).items()
                ),
            )
            for path in relative
        )
