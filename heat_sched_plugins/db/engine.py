"""Connections, transactions and the generic statements of named queries.

Each generic statement runs in a transaction of its own, unless it takes a
session. Code outside ``db`` calls the named queries instead.
"""

import contextlib
import functools
import os
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa
from oslo_config import cfg
from oslo_db import api as db_api
from oslo_db import exception as db_exception
from oslo_db.sqlalchemy import enginefacade
from oslo_log import log
from sqlalchemy import orm

from heat_sched_plugins import conf, exception
from heat_sched_plugins.db.models import Assignment, Base

LOG = log.getLogger(__name__)

cfg.CONF.register_opts(conf.DATABASE_OPTS, conf.DATABASE_GROUP)


#: Seconds after which a pooled connection is replaced, as in oslo.db.
_MAX_CONNECTION_AGE = 3600

Condition = sa.ColumnElement[bool]

_Function = TypeVar('_Function', bound=Callable[..., object])
_Row = TypeVar('_Row', bound=Base)


def retry_on_deadlock(function: _Function) -> _Function:
    """Decorate a function to be called again after a database deadlock.

    :param function: must contain the whole transaction.
    """
    wrapper: _Function = db_api.wrap_db_retry(
        retry_on_deadlock=True, retry_interval=0.1, max_retries=8, jitter=True
    )(function)
    return wrapper


def get_engine() -> sa.Engine:
    """Return the SQLAlchemy engine of the configured database."""
    engine: sa.Engine = _get_facade().writer.get_engine()
    return engine


@contextlib.contextmanager
def begin_transaction() -> Iterator[orm.Session]:
    """Yield a session, and commit it on exit.

    In a transaction that writes, the first statement must be a write: SQLite
    fails instead of waiting when a read transaction is upgraded.

    :raises ConfigurationError: if the connection is not configured, or the
        schema is not current.
    :raises ServiceUnavailable: on any other database error, except a deadlock
        or a duplicate key.
    """
    try:
        with _get_facade().writer.using(types.SimpleNamespace()) as session:
            yield session
    except (db_exception.DBDeadlock, db_exception.DBDuplicateEntry):
        raise
    except (db_exception.DBError, sa.exc.SQLAlchemyError) as error:
        LOG.error('A heat-sched database transaction failed: %s', error)
        raise _diagnose_failure() from error


def read_rows(
    query: sa.Executable, parameters: Mapping[str, object] | None = None
) -> Sequence[sa.Row[Any]]:
    """Run one query on a pooled connection, with no ping or transaction.

    :raises HeatSchedError: as ``begin_transaction`` does.
    """
    # After an error, the transaction reconnects or diagnoses the cause.
    with (
        contextlib.suppress(sa.exc.SQLAlchemyError),
        _create_autocommit_engine(_get_url()).connect() as connection,
    ):
        return connection.execute(query, parameters).all()
    with begin_transaction() as session:
        return session.connection().execute(query, parameters).all()


def select_rows(model: type[_Row], *conditions: Condition) -> list[_Row]:
    """Return the rows that match all conditions."""
    with begin_transaction() as session:
        return list(session.scalars(sa.select(model).where(*conditions)))


def select_first_row(model: type[_Row], *conditions: Condition) -> _Row | None:
    """Return one row that matches all conditions, if there is one."""
    with begin_transaction() as session:
        return session.scalar(sa.select(model).where(*conditions).limit(1))


@retry_on_deadlock
def update_rows(
    model: type[Base], *conditions: Condition, **values: object
) -> bool:
    """Update the rows that match all conditions; return whether any did.

    :param values: the new values, by attribute name.
    """
    statement = sa.update(model).where(*conditions).values(**values)
    with begin_transaction() as session:
        return bool(session.connection().execute(statement).rowcount)


@retry_on_deadlock
def delete_rows(model: type[Base], *conditions: Condition) -> None:
    """Delete the rows that match all conditions."""
    with begin_transaction() as session:
        session.execute(sa.delete(model).where(*conditions))


@retry_on_deadlock
def replace_rows(*rows: Base) -> None:
    """Insert the rows, and delete any that have the same primary keys."""
    with begin_transaction() as session:
        for row in rows:
            model = type(row)
            has_same_key = (
                column == getattr(row, name)
                for name, column in sa.inspect(model).columns.items()
                if column.primary_key
            )
            session.execute(sa.delete(model).where(*has_same_key))
            insert_copies(session, model, [row])


def insert_copies(
    session: orm.Session, model: type[_Row], rows: Sequence[_Row]
) -> None:
    """Bulk-insert copies of the rows, which may be transient or detached."""
    names = list_attribute_names(model)
    if rows:
        session.execute(
            sa.insert(model),
            [{name: getattr(row, name) for name in names} for row in rows],
        )


def list_attribute_names(model: type[Base]) -> list[str]:
    """Return the names of the attributes that are mapped to columns."""
    return sa.inspect(model).columns.keys()


def _get_facade() -> enginefacade._TransactionContextManager:
    return _create_facade(_get_url())


def _get_url() -> str:
    url: str | None = cfg.CONF[conf.DATABASE_GROUP].connection
    if not url:
        raise exception.ConfigurationError(
            f'The heat-sched database is not configured: the operator must '
            f'set [{conf.DATABASE_GROUP}] connection and run '
            f'"heat-sched db sync".'
        )
    return url


@functools.cache
def _create_facade(url: str) -> enginefacade._TransactionContextManager:
    facade = enginefacade.transaction_context()
    # No retries: Nova's scheduler must not block on an unreachable database.
    facade.configure(
        connection=url,
        max_retries=0,
        max_pool_size=cfg.CONF[conf.DATABASE_GROUP].max_pool_size,
        max_overflow=50,
        sqlite_synchronous=True,
    )
    return facade


@functools.cache
def _create_autocommit_engine(url: str) -> sa.Engine:
    parsed_url = sa.make_url(url)
    if parsed_url.get_backend_name() == 'mysql':
        # The default of oslo.db, which decides how names are decoded.
        parsed_url = parsed_url.set(
            query={'charset': 'utf8', **parsed_url.query}
        )
    return sa.create_engine(
        parsed_url,
        isolation_level='AUTOCOMMIT',
        pool_size=cfg.CONF[conf.DATABASE_GROUP].max_pool_size,
        max_overflow=50,
        pool_recycle=_MAX_CONNECTION_AGE,
    )


# A child must not use the parent's connections.
os.register_at_fork(after_in_child=_create_autocommit_engine.cache_clear)
# A thread of the parent that is connecting holds the facade's lock.
os.register_at_fork(after_in_child=_create_facade.cache_clear)


def _diagnose_failure() -> exception.HeatSchedError:
    """Return the user-visible error for a failed transaction."""
    with contextlib.suppress(db_exception.DBError, sa.exc.SQLAlchemyError):
        table_names = set(sa.inspect(get_engine()).get_table_names())
        if not table_names.issuperset(Base.metadata.tables):
            has_old_schema = Assignment.__tablename__ in table_names
            problem = 'lacks some' if has_old_schema else 'has no'
            return exception.ConfigurationError(
                f'The heat-sched database {problem} tables: the operator must '
                f'run "heat-sched db sync".'
            )
    return exception.ServiceUnavailable(
        'The heat-sched database is unreachable. Try again later.'
    )
