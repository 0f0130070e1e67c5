"""MySQL and MariaDB through PyMySQL. The transaction is a `Connection`."""

from typing import Any, TypeAlias

from pymysql.connections import Connection
from pymysql.constants.SERVER_STATUS import SERVER_STATUS_IN_TRANS
from pymysql.cursors import Cursor

from . import _api
from ._steps import Operation, T, drive
from ._stores.mysql import MySQL

__all__ = ["Inbox", "Outbox"]

_Tx: TypeAlias = "Connection[Any]"


class _Sync(_api.Table):
    def _run(self, tx: _Tx, operation: Operation[T]) -> T:
        _api.require_type(tx, Connection, "a PyMySQL Connection")
        with tx.cursor(Cursor) as cursor:
            if tx.get_autocommit():
                # A deadlock ends the transaction, and its error does not update the status. This does.
                cursor.execute("DO 0")
                _api.require_transaction(
                    tx.server_status & SERVER_STATUS_IN_TRANS,  # type: ignore[attr-defined]
                    "call this between begin() and commit(), and after a deadlock begin again",
                )
            steps = operation(MySQL(self._table, self._schema))
            return drive(steps, lambda statement: statement.run(cursor, "%s"))


class Outbox(_Sync, _api.Outbox[_Tx]):
    """An outbox for a PyMySQL `Connection`. `schema` names another database than the connection's."""


class Inbox(_Sync, _api.Inbox[_Tx]):
    """An inbox for a PyMySQL `Connection`."""
