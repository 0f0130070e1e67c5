"""SQLite through the standard library. The transaction is a `Connection`."""

from contextlib import closing
from sqlite3 import Connection

from . import _api
from ._steps import Operation, T, drive
from ._stores.sqlite import SQLite, is_transactional

__all__ = ["Inbox", "Outbox"]


class _Sync(_api.Table):
    def _run(self, tx: Connection, operation: Operation[T]) -> T:
        _api.require_type(tx, Connection, "a sqlite3 Connection")
        _api.require_transaction(is_transactional(tx), "call this between BEGIN and COMMIT")
        with closing(tx.cursor()) as cursor:
            cursor.row_factory = None
            steps = operation(SQLite(self._table, self._schema))
            return drive(steps, lambda statement: statement.run(cursor, "?"))


class Outbox(_Sync, _api.Outbox[Connection]):
    """An outbox for a sqlite3 `Connection`."""


class Inbox(_Sync, _api.Inbox[Connection]):
    """An inbox for a sqlite3 `Connection`."""
