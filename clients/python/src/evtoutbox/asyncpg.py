"""PostgreSQL through asyncpg. The transaction is a connection, which may come from a pool."""

from typing import Any, TypeAlias

from asyncpg import Connection, Record
from asyncpg.pool import PoolConnectionProxy

from . import _api
from ._steps import Operation, T, drive_async
from ._stores.postgres import Postgres
from ._stores.sql import Statement

__all__ = ["AsyncInbox", "AsyncOutbox"]

_Tx: TypeAlias = "Connection[Any] | PoolConnectionProxy[Any]"


class _Async(_api.Table):
    async def _run(self, tx: _Tx, operation: Operation[T]) -> T:
        _api.require_type(tx, (Connection, PoolConnectionProxy), "an asyncpg Connection")
        _api.require_transaction(tx.is_in_transaction(), "call this inside connection.transaction()")

        async def answer(statement: Statement) -> object:
            if statement.fetches:
                return await tx.fetch(statement.text("$1"), *statement.args, record_class=Record)
            return int((await tx.execute(statement.text("$1"), *statement.args)).split()[-1])

        return await drive_async(operation(Postgres(self._table, self._schema)), answer)


class AsyncOutbox(_Async, _api.AsyncOutbox[_Tx]):
    """An outbox for an asyncpg connection."""


class AsyncInbox(_Async, _api.AsyncInbox[_Tx]):
    """An inbox for an asyncpg connection."""
