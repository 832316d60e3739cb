"""Translate database errors that do not pass through a named query."""

import contextlib
from collections.abc import Iterator

import sqlalchemy as sa
from oslo_db import exception as db_exception

from heat_sched_plugins import exception


@contextlib.contextmanager
def translate_database_errors() -> Iterator[None]:
    """Raise ServiceUnavailable for an error of any database, such as Heat's.

    The message contains the driver's error, so it is for operators only.
    """
    try:
        yield
    except (db_exception.DBError, sa.exc.SQLAlchemyError) as error:
        raise exception.ServiceUnavailable(
            f'A database operation failed: {error}'
        ) from None
