"""Distinguish domains of a nested level that share a name."""

import collections
from collections.abc import Iterable, Mapping, Sequence

#: A host's domain name by level.
Location = Mapping[str, str]
#: A member's pinned domain by level, as ``get_domain_location`` returns it.
PinnedDomains = Mapping[str, Location]


def get_outer_levels(
    level: str, nested_levels: Sequence[str]
) -> Sequence[str]:
    """Return the levels above ``level``; none if it is not a nested level."""
    if level not in nested_levels:
        return ()
    return nested_levels[: nested_levels.index(level)]


def get_domain_location(
    location: Location, level: str, nested_levels: Sequence[str]
) -> Location:
    """Return the part of ``location`` that identifies its domain at ``level``.

    It has the outer levels too, because a name can repeat. It is empty if
    ``location`` has no domain at ``level``.
    """
    if level not in location:
        return {}
    levels = [*get_outer_levels(level, nested_levels), level]
    return {name: location[name] for name in levels if name in location}


def is_outside_domain(location: Location, domain_location: Location) -> bool:
    """Return whether the two differ at any level that both have."""
    return any(
        location.get(level, domain) != domain
        for level, domain in domain_location.items()
    )


class DomainQualifier:
    """Qualifies a repeated name, such as rack r1 in two zones.

    A location that lacks an outer level does not make a name ambiguous.

    :param locations: the locations of all hosts. They are not read if
        ``level`` has no outer level.
    """

    def __init__(
        self,
        level: str,
        nested_levels: Sequence[str],
        locations: Iterable[Location],
    ) -> None:
        #: By ambiguous name, the outer levels at which its hosts differ.
        self.ambiguous_names: dict[str, list[str]] = {}
        outer_levels = get_outer_levels(level, nested_levels)
        outer_domains = collections.defaultdict(set)
        for location in locations if outer_levels else ():
            for outer_level in outer_levels:
                if level in location and outer_level in location:
                    key = location[level], outer_level
                    outer_domains[key].add(location[outer_level])
        for (name, outer_level), domains in outer_domains.items():
            if len(domains) > 1:
                self.ambiguous_names.setdefault(name, []).append(outer_level)

    def qualify_name(self, name: str | None, location: Location) -> str | None:
        """Return a key that is equal only within one physical domain.

        :param name: the name of the location's domain at the level.
        """
        if name not in self.ambiguous_names:
            return name
        outer_levels = self.ambiguous_names[name]
        return '\0'.join(
            [name, *(location.get(level, '') for level in outer_levels)]
        )
