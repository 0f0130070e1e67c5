"""PostgreSQL through psycopg 3. The transaction is a `Connection` or an `AsyncConnection`."""

from typing import Any

from psycopg import AsyncConnection, AsyncRawCursor, Connection, RawCursor
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from . import _api
from ._steps import Operation, T, drive, drive_async
from ._stores.postgres import Postgres
from ._stores.sql import Placeholder, Statement

__all__ = ["AsyncInbox", "AsyncOutbox", "Inbox", "Outbox"]


def _require_transaction(tx: Connection[Any] | AsyncConnection[Any]) -> None:
    in_block = tx.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR)
    _api.require_transaction(in_block or not tx.autocommit, "call this inside connection.transaction()")


def _placeholder(cursor: object) -> Placeholder:
    return "$1" if isinstance(cursor, RawCursor | AsyncRawCursor) else "%s"


class _Sync(_api.Table):
    def _run(self, tx: Connection[Any], operation: Operation[T]) -> T:
        _api.require_type(tx, Connection, "a psycopg Connection")
        if tx.autocommit and tx.pgconn.pipeline_status:
            with tx.pipeline():  # The status is known only once a pipeline has caught up.
                pass
        _require_transaction(tx)
        with tx.cursor(row_factory=tuple_row) as cursor:
            steps = operation(Postgres(self._table, self._schema))
            return drive(steps, lambda statement: statement.run(cursor, _placeholder(cursor)))


class _Async(_api.Table):
    async def _run(self, tx: AsyncConnection[Any], operation: Operation[T]) -> T:
        _api.require_type(tx, AsyncConnection, "a psycopg AsyncConnection")
        if tx.autocommit and tx.pgconn.pipeline_status:
            async with tx.pipeline():
                pass
        _require_transaction(tx)
        async with tx.cursor(row_factory=tuple_row) as cursor:

            async def answer(statement: Statement) -> object:
                await cursor.execute(statement.text(_placeholder(cursor)), statement.args)
                return await cursor.fetchall() if statement.fetches else cursor.rowcount

            return await drive_async(operation(Postgres(self._table, self._schema)), answer)


class Outbox(_Sync, _api.Outbox[Connection[Any]]):
    """An outbox for a psycopg `Connection`."""


class Inbox(_Sync, _api.Inbox[Connection[Any]]):
    """An inbox for a psycopg `Connection`."""


class AsyncOutbox(_Async, _api.AsyncOutbox[AsyncConnection[Any]]):
    """An outbox for a psycopg `AsyncConnection`."""


class AsyncInbox(_Async, _api.AsyncInbox[AsyncConnection[Any]]):
    """An inbox for a psycopg `AsyncConnection`."""
