"""PostgreSQL, MySQL, MariaDB and SQLite through SQLAlchemy. The transaction is a session or a connection.

A session is flushed first, so that the business row is locked before its message is written. Inside
a flush event, or in a session with several binds, pass the connection instead.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

from sqlalchemy import Connection
from sqlalchemy.orm import Session, scoped_session

from . import _api
from ._steps import Operation, T, drive
from ._stores.dialects import store_for
from ._stores.sql import Placeholder, Statement
from ._stores.sqlite import is_transactional

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession

__all__ = ["AsyncInbox", "AsyncOutbox", "Inbox", "Outbox"]

_Tx: TypeAlias = "Session | scoped_session[Any] | Connection"
_AsyncTx: TypeAlias = "AsyncSession | AsyncConnection"


def _run(tx: _Tx, operation: Operation[T], table: str, schema: str | None) -> T:
    _api.require_type(tx, (Session, scoped_session, Connection), "a SQLAlchemy Session or Connection")
    connection = tx if isinstance(tx, Connection) else tx.connection()
    dialect, pooled = connection.dialect, connection.connection
    store = store_for(dialect.name, table, schema)
    placeholder: Placeholder
    if dialect.name == "sqlite":
        placeholder, is_open = "?", is_transactional(pooled.driver_connection)
    else:
        placeholder = "$1" if dialect.paramstyle == "numeric_dollar" else "%s"
        is_open = pooled.dbapi_connection is not None and not dialect.detect_autocommit_setting(
            pooled.dbapi_connection
        )
    _api.require_transaction(is_open, "use a connection whose isolation_level is not AUTOCOMMIT")
    if not isinstance(tx, Connection):
        tx.flush()

    def answer(statement: Statement) -> object:
        result = connection.exec_driver_sql(
            statement.text(placeholder), statement.args, {"stream_results": False}
        )
        return result.all() if statement.fetches else result.rowcount

    return drive(operation(store), answer)


class _Sync(_api.Table):
    def _run(self, tx: _Tx, operation: Operation[T]) -> T:
        return _run(tx, operation, self._table, self._schema)


class _Async(_api.Table):
    async def _run(self, tx: _AsyncTx, operation: Operation[T]) -> T:
        from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession  # Only these need greenlet.

        _api.require_type(tx, (AsyncSession, AsyncConnection), "a SQLAlchemy AsyncSession or AsyncConnection")
        return await tx.run_sync(_run, operation, self._table, self._schema)


class Outbox(_Sync, _api.Outbox[_Tx]):
    """An outbox for a `Session` or a `Connection`."""


class Inbox(_Sync, _api.Inbox[_Tx]):
    """An inbox for a `Session` or a `Connection`."""


class AsyncOutbox(_Async, _api.AsyncOutbox[_AsyncTx]):
    """An outbox for an `AsyncSession` or an `AsyncConnection`."""


class AsyncInbox(_Async, _api.AsyncInbox[_AsyncTx]):
    """An inbox for an `AsyncSession` or an `AsyncConnection`."""
