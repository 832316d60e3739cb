"""Give SQLite the READ COMMITTED isolation of a database server.

oslo.db opens each transaction with a deferred BEGIN, and SQLite fails
immediately with "database is locked" when two such transactions upgrade from
reading to writing. Here a transaction instead waits for the write lock just
before its first write or SELECT ... FOR UPDATE.
"""

import sqlite3
from typing import Any

import sqlalchemy

_PRAGMAS = ('busy_timeout=120000', 'journal_mode=WAL', 'synchronous=OFF')


def patch_create_engine() -> None:
    """Adapt every SQLite engine that this process creates from now on."""
    original_create_engine = sqlalchemy.create_engine

    def create_engine(url: Any, **options: Any) -> sqlalchemy.Engine:
        if not str(url).startswith('sqlite'):
            return original_create_engine(url, **options)
        options.update(
            poolclass=sqlalchemy.QueuePool,
            pool_size=64,
            max_overflow=-1,
            # Reuse the connection with the warmest statement cache.
            pool_use_lifo=True,
            pool_pre_ping=False,
            query_cache_size=5000,
        )
        engine = original_create_engine(url, **options)
        sqlalchemy.event.listen(engine, 'connect', _set_pragmas)
        if str(url).endswith('/heat.sqlite'):
            sqlalchemy.event.listen(engine, 'connect', _enable_foreign_keys)
        sqlalchemy.event.listen(engine, 'begin', _suppress_deferred_begin)
        sqlalchemy.event.listen(
            engine, 'before_cursor_execute', _lock_before_write, retval=True
        )
        return engine

    sqlalchemy.create_engine = create_engine


def _set_pragmas(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f'PRAGMA {pragma}')


def _enable_foreign_keys(
    connection: sqlite3.Connection, _record: object
) -> None:
    # Without cascading deletes, a resource that reuses the id of a deleted
    # one inherits its resource data.
    connection.execute('PRAGMA foreign_keys=ON')


def _suppress_deferred_begin(connection: sqlalchemy.Connection) -> None:
    # oslo.db's listener runs next, and emits BEGIN unless this flag is set.
    connection.info['in_transaction'] = True


def _lock_before_write(
    _connection: object,
    cursor: sqlite3.Cursor,
    sql: str,
    parameters: object,
    context: object,
    _is_executemany: bool,
) -> tuple[str, object]:
    if sql == 'BEGIN':
        return 'SELECT 1', parameters
    query = getattr(getattr(context, 'compiled', None), 'statement', None)
    needs_lock = getattr(query, '_for_update_arg', None) is not None or (
        not sql.lstrip()[:6].upper().startswith(('SELECT', 'PRAGMA', 'BEGIN'))
    )
    if needs_lock and not cursor.connection.in_transaction:
        cursor.execute('BEGIN IMMEDIATE')
    return sql, parameters
