"""Combine the metadata of the Nova aggregates that contain one host."""

from collections.abc import Iterable, Mapping

#: The prefix of the aggregate metadata keys of Nova's project isolation.
TENANT_KEY = 'filter_tenant_id'

#: A key in ``Host.metadata``: the projects that the host's aggregates name
#: only in comma-separated lists, which Nova's tenant prefilter does not parse.
LISTED_TENANTS_KEY = f'{TENANT_KEY}:listed'


def merge_metadata(
    aggregates: Iterable[Mapping[str, str]],
) -> dict[str, frozenset[str]]:
    """Return ``Host.metadata``, given the metadata of each aggregate."""
    merged: dict[str, frozenset[str]] = {}
    tenant_texts: set[str] = set()
    tenants: set[str] = set()
    for metadata in aggregates:
        for key, text in metadata.items():
            # Nova's filters parse a value as a comma-separated list.
            values = frozenset(value.strip() for value in text.split(','))
            merged[key] = merged.get(key, frozenset()) | values
            if key.startswith(TENANT_KEY):
                tenant_texts.add(text)
                tenants.update(values)
    if listed_tenants := tenants - tenant_texts:
        merged[LISTED_TENANTS_KEY] = frozenset(listed_tenants)
    return merged
