"""A read-only assignment that loads several times faster than the model."""

import datetime
import json
from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias, cast

import sqlalchemy as sa

from heat_sched_plugins.db.documents import StoredMember
from heat_sched_plugins.db.engine import read_rows
from heat_sched_plugins.db.models import Assignment, AssignmentState
from heat_sched_plugins.model.cloud import Kind


class AssignmentInfo(NamedTuple):
    """The columns of an ``Assignment`` that Nova's filter reads.

    Each field is loaded from the model's attribute of the same name. A field
    with the suffix ``_json`` is the column's text, which its property decodes
    at each access.
    """

    ticket: str
    root_stack_id: str
    path: str
    kind: Kind
    state: AssignmentState
    host: str
    superseded: bool
    resource_uuid: str | None
    physical_id: str | None
    move_expires_at: datetime.datetime | None
    move_destination_json: str | None
    domains_json: str
    member_json: str

    @property
    def move_destination(self) -> dict[str, str] | None:
        """The domains that Nova's scheduler has selected for a move."""
        text = self.move_destination_json
        return None if text is None else _decode_object(text)

    @property
    def domains(self) -> dict[str, str]:
        """The assigned domain at each level."""
        return _decode_object(self.domains_json)

    @property
    def member(self) -> StoredMember:
        """What the member requires of a host."""
        return cast(StoredMember, _decode_object(self.member_json))


AnyAssignment: TypeAlias = Assignment | AssignmentInfo

_SELECT = sa.select(
    *(
        sa.type_coerce(
            getattr(Assignment, name.removesuffix('_json')), sa.Text
        )
        if name.endswith('_json')
        else getattr(Assignment, name)
        for name in AssignmentInfo._fields
    )
)
_QUERY = _SELECT.where(
    Assignment.root_stack_id == sa.bindparam('root_stack_id')
)


def list_by_stack(
    root_stack_id: str, connection: sa.Connection | None = None
) -> list[AssignmentInfo]:
    """Return all assignments of a stack.

    :param connection: that of the transaction to read in, if any.
    """
    parameters = {'root_stack_id': root_stack_id}
    rows = (
        connection.execute(_QUERY, parameters).all()
        if connection
        else read_rows(_QUERY, parameters)
    )
    return list(map(AssignmentInfo._make, rows))


def list_by_stacks(
    root_stack_ids: Collection[str], connection: sa.Connection | None = None
) -> list[AssignmentInfo]:
    """Do as ``list_by_stack``, for several stacks."""
    query = _SELECT.where(Assignment.root_stack_id.in_(root_stack_ids))
    rows = connection.execute(query).all() if connection else read_rows(query)
    return list(map(AssignmentInfo._make, rows))


def _decode_object(text: str) -> dict[str, Any]:
    return {} if text == '{}' else json.loads(text)
