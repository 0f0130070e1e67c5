"""MongoDB through PyMongo. The transaction is a session, of the client that the collection came from."""

from datetime import timedelta
from typing import Any

from pymongo.asynchronous.client_session import AsyncClientSession
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.client_session import ClientSession
from pymongo.collection import Collection

from . import _api
from ._errors import SetupError
from ._message import DEFAULT_MESSAGE_BYTES
from ._steps import Operation, T, drive, drive_async
from ._stores.mongodb import MongoDB

__all__ = ["AsyncInbox", "AsyncOutbox", "Inbox", "Outbox"]

_REMEDY = "call this inside with_transaction() or start_transaction()"


def _checked(collection: Any, kind: type) -> Any:
    if not isinstance(collection, kind):
        raise SetupError(
            f"pass a PyMongo {kind.__name__}, such as db.outbox, not {type(collection).__name__}"
        )
    return collection


class _Sync:
    _collection: Collection[Any]

    def _run(self, tx: ClientSession, operation: Operation[T]) -> T:
        _api.require_type(tx, ClientSession, "a PyMongo ClientSession")
        _api.require_transaction(tx.in_transaction, _REMEDY)
        with tx.client.start_session(causal_consistency=False) as outside:
            return drive(operation(MongoDB(self._collection, tx, outside)), lambda result: result)


class _Async:
    _collection: AsyncCollection[Any]

    async def _run(self, tx: AsyncClientSession, operation: Operation[T]) -> T:
        _api.require_type(tx, AsyncClientSession, "a PyMongo AsyncClientSession")
        _api.require_transaction(tx.in_transaction, _REMEDY)
        async with tx.client.start_session(causal_consistency=False) as outside:
            return await drive_async(operation(MongoDB(self._collection, tx, outside)), lambda call: call)


class Outbox(_Sync, _api.Outbox[ClientSession]):
    """An outbox in a collection, such as `db.outbox`."""

    def __init__(
        self, collection: Collection[Any], *, max_message_bytes: int = DEFAULT_MESSAGE_BYTES
    ) -> None:
        self._collection = _checked(collection, Collection)
        super().__init__(collection.name, max_message_bytes=max_message_bytes)


class Inbox(_Sync, _api.Inbox[ClientSession]):
    """An inbox in a collection, such as `db.inbox`."""

    def __init__(self, collection: Collection[Any], *, retention: timedelta = _api.DEFAULT_RETENTION) -> None:
        self._collection = _checked(collection, Collection)
        super().__init__(collection.name, retention=retention)


class AsyncOutbox(_Async, _api.AsyncOutbox[AsyncClientSession]):
    """An outbox in a collection of an `AsyncMongoClient`."""

    def __init__(
        self, collection: AsyncCollection[Any], *, max_message_bytes: int = DEFAULT_MESSAGE_BYTES
    ) -> None:
        self._collection = _checked(collection, AsyncCollection)
        super().__init__(collection.name, max_message_bytes=max_message_bytes)


class AsyncInbox(_Async, _api.AsyncInbox[AsyncClientSession]):
    """An inbox in a collection of an `AsyncMongoClient`."""

    def __init__(
        self, collection: AsyncCollection[Any], *, retention: timedelta = _api.DEFAULT_RETENTION
    ) -> None:
        self._collection = _checked(collection, AsyncCollection)
        super().__init__(collection.name, retention=retention)
