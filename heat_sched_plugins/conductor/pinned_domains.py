"""The pinned domains of a stack's members, which each plan passes on.

They are stored in the plan document by path, so they outlast a member's
server, assignment and Heat resource, and no move changes them.
"""

import collections
from collections.abc import Iterator, Mapping, Set

from heat_sched_plugins.conductor import stable_locations
from heat_sched_plugins.db.models import Plan
from heat_sched_plugins.db.serialization import PlanDocument
from heat_sched_plugins.model import group_ids
from heat_sched_plugins.model.cloud import Cloud
from heat_sched_plugins.model.topology import (
    Location,
    PinnedDomains,
    get_domain_location,
)
from heat_sched_plugins.stacks.heat_db import ResourceRecord
from heat_sched_plugins.stacks.request_builder import RequestBuilder

_UNCREATED_STATES = (('CREATE', 'IN_PROGRESS'), ('CREATE', 'FAILED'))


def select_retained_domains(
    request_builder: RequestBuilder,
    plan: Plan,
    new_paths: Set[str],
    is_same_traversal: bool,
) -> dict[str, PinnedDomains]:
    """Return the stored pinned domains that bind the next plan, by path.

    A member that was never created may get another domain, unless a resource
    of this traversal may have read the planned one, as for a port's subnet.

    :param new_paths: the members that the plan is to create or replace.
    :param is_same_traversal: whether their traversal has committed ``plan``.
    """
    stored = dict(
        plan.document.get('pinned_domains', {}) if plan.document else {}
    )
    tree = request_builder.tree
    paths = new_paths & stored.keys()
    if not (paths and tree.record_set) or (
        is_same_traversal
        and any(
            stable_locations.has_attribute_readers(tree.nodes[path])
            for path in request_builder.definitions.groups
            if path in tree.nodes
        )
    ):
        return stored
    for path in paths:
        if not any(map(_was_created, tree.record_set.list_versions(path))):
            del stored[path]
    return stored


def compute_pinned_domains(
    document: PlanDocument,
    retained: Mapping[str, PinnedDomains],
    hosts: Mapping[str, str],
    cloud: Cloud,
) -> dict[str, PinnedDomains]:
    """Return the pinned domains of the stack's own members, by path.

    :param document: has the groups and policies, those of other stacks too.
    :param retained: the stored pinned domains that still bind.
    :param hosts: by path, the host that pins a member not in ``retained``.
    """
    pinned = collections.defaultdict[str, dict[str, Location]](dict)
    if document.is_partial or document.unresolved:
        # A member or a policy that is not known yet has not been removed.
        for path, domains in retained.items():
            pinned[path].update(domains)
    for path, level in sorted(iter_pinned_leaves(document)):
        location = retained.get(path, {}).get(level)
        host = cloud.by_name.get(hosts.get(path, ''))
        if host and not location:
            location = get_domain_location(host.location, level, cloud.levels)
        if location and not group_ids.is_foreign_path(path):
            pinned[path][level] = location
    return dict(pinned)


def iter_pinned_leaves(document: PlanDocument) -> Iterator[tuple[str, str]]:
    """Yield (path, level) for each leaf of each policy that pins it."""
    for policy in document.policies:
        if policy.pins_members:
            for path in document.get_leaves(policy.group):
                yield path, policy.level


def _was_created(record: ResourceRecord) -> bool:
    return record.action != 'INIT' and record.state not in _UNCREATED_STATES
