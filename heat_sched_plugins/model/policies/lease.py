"""The ``lease`` policy type."""

import enum
import re
import uuid
from dataclasses import dataclass, field

from heat_sched_plugins.model.policies.property_schema import (
    PropertyType,
    define_integer_property,
    define_property,
    normalize_value,
    parse_boolean,
    parse_integer,
)
from heat_sched_plugins.model.request import Policy

#: Ten years.
_MAX_SECONDS = 315_360_000


class ReleaseAction(enum.StrEnum):
    """The operation that releases the servers of a lease."""

    SHELVE = 'shelve'
    DELETE = 'delete'


def _parse_lifetime(name: str, value: object) -> int | str | None:
    text = normalize_value(value)
    if re.fullmatch(r'([^\W\d][\w-]*)?', text):
        return text or None
    return parse_integer(
        name, value, maximum=_MAX_SECONDS, unit='(seconds) or a name'
    )


def _parse_reservation(name: str, value: object) -> str | None:
    text = normalize_value(value)
    try:
        return str(uuid.UUID(text)) if text else None
    except ValueError:
        raise ValueError(
            f'{name} must be the id of a Blazar reservation, not {text!r}'
        ) from None


def _parse_release_action(name: str, value: object) -> ReleaseAction:
    text = normalize_value(value)
    if text not in list(ReleaseAction):
        raise ValueError(
            f'{name} must be {" or ".join(ReleaseAction)}, not {text!r}'
        )
    return ReleaseAction(text)


@dataclass(frozen=True, kw_only=True)
class Lease(Policy):
    """Sets when a group may use capacity, and for how long.

    A lease does not constrain hosts, so it is never passed to a backend.
    """

    type = 'lease'
    has_level = False
    may_be_soft = False
    depends_on_unused_hosts = False

    wait: int = field(
        default=0,
        metadata=define_integer_property(
            'For lease: the maximum number of seconds that the stack waits in '
            'the queue if there is insufficient capacity. Default 0.',
            minimum=0,
            maximum=_MAX_SECONDS,
            unit='(seconds)',
        ),
    )
    lifetime: int | str | None = field(
        default=None,
        metadata=define_property(
            PropertyType.STRING,
            "For lease: the time after which the group's servers are "
            'released. Seconds, or a name that the operator defines: by '
            'default short (4 h), medium (24 h) or long (48 h).',
            _parse_lifetime,
        ),
    )
    preemptible: bool = field(
        default=False,
        metadata=define_property(
            PropertyType.BOOLEAN,
            "For lease: whether the group's servers may be released, after a "
            'notice, to free capacity for a stack that is not preemptible.',
            parse_boolean,
        ),
    )
    reservation: str | None = field(
        default=None,
        metadata=define_property(
            PropertyType.STRING,
            'For lease: the id of the Blazar reservation to run in, as in '
            '{get_attr: [LEASE, reservations, 0, id]}.',
            _parse_reservation,
        ),
    )
    on_release: ReleaseAction = field(
        default=ReleaseAction.SHELVE,
        metadata=define_property(
            PropertyType.STRING,
            'For lease: whether a release should "shelve" or "delete" the '
            'servers. Default shelve.',
            _parse_release_action,
        ),
    )

    @property
    def is_releasable(self) -> bool:
        """Whether expiry or preemption can release the group's servers."""
        return bool(self.lifetime or self.preemptible)
