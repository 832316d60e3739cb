"""A replica of the exclusive domains, in a Nova aggregate with no hosts.

A scheduler that starts while the heat-sched database is down reads it. Every
scheduler can reach Nova's API database, even one with no disk of its own.
"""

from collections.abc import Sequence

from heat_sched_plugins.db.models import compute_digest
from heat_sched_plugins.db.move_store import ExclusiveDomainInfo
from heat_sched_plugins.filters import REPLICA_AGGREGATE_NAME, nova_db

#: A metadata key is ``heat_sched:LEVEL:DIGEST``, and its value the domain.
_KEY_PREFIX = 'heat_sched:'


def load_domains() -> list[ExclusiveDomainInfo]:
    """Return the replicated domains, which name no stack or policy."""
    aggregate = nova_db.get_aggregate(REPLICA_AGGREGATE_NAME)
    return [
        ExclusiveDomainInfo(
            '', '', key.removeprefix(_KEY_PREFIX).rpartition(':')[0], domain
        )
        for key, domain in (aggregate.metadata.items() if aggregate else ())
        if key.startswith(_KEY_PREFIX)
    ]


def store_domains(domains: Sequence[ExclusiveDomainInfo]) -> None:
    """Update the replica if it differs. With no domains, delete it.

    If another scheduler wins a race, the next refresh compares again.
    """
    expected = {
        f'{_KEY_PREFIX}{row.level}:{compute_digest(row.domain)}': row.domain
        for row in domains
    }
    aggregate = nova_db.get_aggregate(REPLICA_AGGREGATE_NAME)
    if not aggregate:
        if expected:
            nova_db.create_aggregate(REPLICA_AGGREGATE_NAME, expected)
    elif not expected:
        nova_db.delete_aggregate(aggregate)
    elif aggregate.metadata != expected:
        nova_db.replace_aggregate_metadata(aggregate, expected)
