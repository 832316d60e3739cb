"""The JSON documents that Nova's schedulers publish, by topic and name."""

import datetime
import json
from collections.abc import Collection, Mapping
from typing import Any

import sqlalchemy as sa
from oslo_db import exception as db_exception
from oslo_utils import timeutils

from heat_sched_plugins.db import engine
from heat_sched_plugins.db.models import PublishedDocument, compute_digest
from heat_sched_plugins.model.scheduler_rules import SchedulerRules

Document = Mapping[str, Any]

#: One ``SchedulerRules`` for each scheduler, by its host name.
RULES_TOPIC = 'rules'

#: The rules of a scheduler that has not published for this long are ignored.
RULES_TIMEOUT = datetime.timedelta(minutes=10)

#: The maximum number of rows in one statement.
_BATCH_SIZE = 500


def publish_documents(
    topic: str, documents: Mapping[str, Document], delete_others: bool = True
) -> None:
    """Store the documents that differ from the stored ones.

    :param documents: by a name of at most 255 characters.
    :param delete_others: whether to delete the topic's other documents.
    """
    query = sa.select(PublishedDocument.name, PublishedDocument.digest).where(
        PublishedDocument.topic == topic
    )
    with engine.begin_transaction() as session:
        stored_digests = dict(session.execute(query).tuples().all())
    now = timeutils.utcnow()
    changed_rows = {}
    for name, document in documents.items():
        digest = compute_digest(json.dumps(document, sort_keys=True))
        if digest != stored_digests.get(name):
            changed_rows[name] = PublishedDocument(
                topic=topic,
                name=name,
                document=dict(document),
                digest=digest,
                changed_at=now,
                published_at=now,
            )
    obsolete = stored_digests.keys() - documents if delete_others else ()
    names = sorted([*changed_rows, *obsolete])
    for start in range(0, len(names), _BATCH_SIZE):
        _replace_batch(topic, names[start : start + _BATCH_SIZE], changed_rows)


def get_documents(
    topic: str, names: Collection[str] | None = None
) -> dict[str, Document]:
    """Return the documents of a topic by name: all, or those in ``names``."""
    query = sa.select(
        PublishedDocument.name, PublishedDocument.document
    ).where(PublishedDocument.topic == topic)
    if names is not None:
        query = query.where(PublishedDocument.name.in_(names))
    with engine.begin_transaction() as session:
        return dict(session.execute(query).tuples().all())


def publish_rules(scheduler_host: str, rules: Document) -> None:
    """Store the rules of one scheduler, and record that it is running."""
    publish_documents(
        RULES_TOPIC, {scheduler_host: rules}, delete_others=False
    )
    engine.update_rows(
        PublishedDocument,
        PublishedDocument.topic == RULES_TOPIC,
        PublishedDocument.name == scheduler_host,
        published_at=timeutils.utcnow(),
    )


def get_rules_by_scheduler() -> dict[str, SchedulerRules]:
    """Return the rules of each running scheduler, last changed first."""
    rows = engine.select_rows(
        PublishedDocument,
        PublishedDocument.topic == RULES_TOPIC,
        PublishedDocument.published_at > timeutils.utcnow() - RULES_TIMEOUT,
    )
    rows.sort(key=lambda row: (row.changed_at, row.name), reverse=True)
    return {row.name: SchedulerRules.from_dict(row.document) for row in rows}


def get_scheduler_rules() -> SchedulerRules | None:
    """Return the last changed rules, or None if no scheduler publishes."""
    return next(iter(get_rules_by_scheduler().values()), None)


@engine.retry_on_deadlock
def _replace_batch(
    topic: str, names: list[str], rows: Mapping[str, PublishedDocument]
) -> None:
    """Delete the documents of ``names``, and insert those in ``rows``."""
    try:
        with engine.begin_transaction() as session:
            session.execute(
                sa.delete(PublishedDocument).where(
                    PublishedDocument.topic == topic,
                    PublishedDocument.name.in_(names),
                )
            )
            new_rows = [rows[name] for name in names if name in rows]
            engine.insert_copies(session, PublishedDocument, new_rows)
    except db_exception.DBDuplicateEntry:
        # Another scheduler inserted a row first. The next call compares again.
        return
