"""PostgreSQL, MySQL, MariaDB and SQLite through Django.

The transaction is `django.db.connection`, or `connections[alias]`, inside `transaction.atomic()`.
"""

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from . import _api
from ._steps import Operation, T, drive
from ._stores.dialects import store_for
from ._stores.sqlite import is_transactional

__all__ = ["Inbox", "Outbox"]


class _Sync(_api.Table):
    def _run(self, tx: BaseDatabaseWrapper, operation: Operation[T]) -> T:
        _api.require_type(tx, (BaseDatabaseWrapper, ConnectionProxy), "django.db.connection")
        store = store_for(tx.vendor, self._table, self._schema)
        is_open = not tx.get_autocommit() and (tx.vendor != "sqlite" or is_transactional(tx.connection))
        _api.require_transaction(is_open, f"call this inside transaction.atomic(using={tx.alias!r})")
        with tx.cursor() as cursor:
            return drive(operation(store), lambda statement: statement.run(cursor, "%s"))


class Outbox(_Sync, _api.Outbox[BaseDatabaseWrapper]):
    """An outbox for a Django connection."""


class Inbox(_Sync, _api.Inbox[BaseDatabaseWrapper]):
    """An inbox for a Django connection."""
