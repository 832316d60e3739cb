"""The columns of Heat's database rows that this project reads."""

import datetime
from collections.abc import Sequence
from typing import Any, Protocol


class StackRow(Protocol):
    """A row of Heat's ``stack`` table."""

    id: str
    name: str
    tenant: str
    action: str
    status: str
    #: The ID of the parent stack; None for a root stack.
    owner_id: str | None
    parent_resource_name: str
    #: 0 for a root stack and for a child stack.
    nested_depth: int
    current_traversal: str
    raw_template_id: int
    raw_template: Any
    created_at: datetime.datetime
    updated_at: datetime.datetime | None


class ResourceDataRow(Protocol):
    """A row of Heat's ``resource_data`` table."""

    key: str
    value: str
    #: Whether ``value`` is encrypted.
    redact: bool


class ResourceRow(Protocol):
    """A row of Heat's ``resource`` table."""

    id: int
    uuid: str
    name: str
    stack_id: str
    root_stack_id: str
    physical_resource_id: str | None
    action: str
    status: str
    status_reason: str | None
    #: The engine that holds the resource's lock, if any.
    engine_id: str | None
    #: The version counter of Heat's optimistic locking.
    atomic_key: int | None
    replaces: int | None
    replaced_by: int | None
    current_template_id: int | None
    rsrc_prop_data_id: int | None
    created_at: datetime.datetime | None
    data: Sequence[ResourceDataRow]
