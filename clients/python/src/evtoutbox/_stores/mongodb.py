import logging
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from bson import DEFAULT_CODEC_OPTIONS, MinKey, ObjectId, Timestamp
from pymongo import ReadPreference, WriteConcern, timeout
from pymongo.errors import PyMongoError

from .._message import CancelOutcome, Identities, Receipt, StoredMessage, deduplicate
from .._steps import SEEN_TOPIC, Steps, chunks

Document = dict[str, Any]

_MAX_IDS = 1000
_PURGE_SECONDS = 2
_OBJECT_ID = re.compile("[0-9a-f]{24}")
_IS_CANCELLABLE = {
    "status": {"$in": ["pending", None]},
    "deliver_after": {"$type": "date"},
    "started": None,
    "replays": None,
    "$expr": {"$gt": ["$deliver_after", "$$NOW"]},
}


def _has_id(ids: Sequence[str]) -> Document:
    """Another producer's ObjectId is read as its hex."""
    return {"_id": {"$in": [*ids, *(ObjectId(id) for id in ids if _OBJECT_ID.fullmatch(id))]}}


def _same_ids(documents: Iterable[Document]) -> Document:
    return {"_id": {"$in": [document["_id"] for document in documents]}}


def _document(message: StoredMessage) -> Document:
    optional = {
        "ordering_key": message.key,
        "deliver_after": message.deliver_after,
        "headers": [{"name": name, "value": value} for name, value in message.headers.items()],
    }
    return {
        "_id": message.id,
        "status": "pending",
        "priority": message.priority,
        "seq": Timestamp(0, 0),  # The server fills it in.
        "topic": message.topic,
        **{field: value for field, value in optional.items() if value},
        "payload": message.payload,
    }


class MongoDB:
    """Yields what each call to PyMongo returns, which the async adapter awaits.

    `session` has the caller's transaction, and `outside` has none.
    """

    def __init__(self, collection: Any, session: Any, outside: Any) -> None:
        # The client's own codecs must not change the stored format.
        self._database = collection.database.with_options(
            DEFAULT_CODEC_OPTIONS, write_concern=WriteConcern(w=1)
        )
        self._messages = self._database[collection.name]
        self._claims = self._database[f"{collection.name}.claims"]
        self._session = session
        self._outside = outside

    def enqueue(self, messages: list[StoredMessage], chosen_ids: list[str]) -> Steps[list[Receipt]]:
        # A duplicate key would abort the transaction, so duplicates are looked for first. One that
        # this snapshot cannot see gives a write conflict instead.
        stored: Identities = {}
        for some in chunks(chosen_ids, _MAX_IDS):
            for found in (yield from self._find(_has_id(some), "topic", "ordering_key")):
                stored[str(found["_id"])] = (found.get("topic", ""), found.get("ordering_key") or None)
        fresh, receipts = deduplicate(messages, stored)
        if stored:
            yield from self._await_majority()
        if fresh:
            yield self._messages.insert_many(map(_document, fresh), session=self._session)
        return receipts

    def cancel(self, ids: list[str]) -> Steps[dict[str, CancelOutcome]]:
        outcomes: dict[str, CancelOutcome] = {}
        for some in chunks(ids, _MAX_IDS):
            stored = {str(found["_id"]) for found in (yield from self._find(_has_id(some)))}
            yield from self._conflict_if_newer([id for id in some if id not in stored])
            outcomes |= dict.fromkeys(stored, CancelOutcome.TOO_LATE)
            if stored:
                outcomes |= dict.fromkeys((yield from self._delete_scheduled(some)), CancelOutcome.CANCELLED)
        return outcomes

    def _delete_scheduled(self, ids: Sequence[str]) -> Steps[list[str]]:
        scheduled = yield from self._find(_has_id(ids) | _IS_CANCELLABLE, "seq", "epoch")
        if not scheduled:
            return []
        # The unique index on tickets compares their fields in this order.
        tickets = [{"_id": m["_id"], "seq": m["seq"], "epoch": m.get("epoch") or 0} for m in scheduled]
        # Skip a message that a repair has claimed, since its ticket would be a duplicate key.
        claims = yield from self._find(
            {"tickets": {"$in": tickets}}, "tickets", find=self._claims.name, hint="tickets"
        )
        held = [ticket for claim in claims for ticket in claim["tickets"]]
        tickets = [ticket for ticket in tickets if ticket not in held]
        result = yield self._messages.delete_many(_same_ids(tickets) | _IS_CANCELLABLE, session=self._session)
        if result.deleted_count < len(tickets):  # Some came due meanwhile.
            left = {found["_id"] for found in (yield from self._find(_same_ids(tickets)))}
            tickets = [ticket for ticket in tickets if ticket["_id"] not in left]
        if tickets:
            # A claim need not write to its message, so an uncommitted delete does not stop one. Taking
            # the tickets does, until the transaction ends, even though they are deleted again.
            hold = {"_id": ObjectId()}
            yield self._claims.insert_one({**hold, "repair": True, "tickets": tickets}, session=self._session)
            yield self._claims.delete_one(hold, session=self._session)
        return [str(ticket["_id"]) for ticket in tickets]

    def _conflict_if_newer(self, unseen: list[str]) -> Steps[None]:
        """Keep a message that is newer than the snapshot from being reported as not found, and then sent.

        Inserting its ID causes a write conflict, unless this transaction deleted it.
        """
        if unseen and (newer := (yield from self._find(_has_id(unseen), outside=True))):
            stand_in = _document(StoredMessage("", "cancelled", None, b"", {}, 0, None))
            yield self._messages.insert_many([stand_in | found for found in newer], session=self._session)
            yield self._messages.delete_many(_same_ids(newer), session=self._session)

    def mark_seen(self, id: str, retention: timedelta, purge: bool) -> Steps[bool]:
        seen = {
            "_id": "$_id",
            "topic": SEEN_TOPIC,
            "payload": "",
            "priority": 0,
            "seq": "$$CLUSTER_TIME",
            "status": "published",
            "outcome": "published",
            "frees_key": True,
            "published_at": "$$NOW",
            "expires_at": {"$add": ["$$NOW", -(-retention // timedelta(milliseconds=1))]},
        }
        # A duplicate insert would abort the transaction. This leaves a stored message as it is.
        update = [{"$replaceWith": {"$cond": ["$status", "$$ROOT", seen]}}]
        result = yield self._messages.update_one({"_id": id}, update, upsert=True, session=self._session)
        if result.upserted_id is None:
            yield from self._await_majority()
            return True
        if purge:
            yield from self._purge()
        return False

    def _purge(self) -> Steps[None]:
        """Work outside the transaction, in which two purges would conflict."""
        expired = {"status": "published", "expires_at": {"$lte": datetime.now(UTC)}}
        # The constant narrows the index scan, and the server's clock decides what has expired.
        by_server = {"$expr": {"$lte": ["$expires_at", "$$NOW"]}}
        try:
            with timeout(_PURGE_SECONDS):
                if found := (yield from self._find(expired, outside=True, hint="timed", limit=_MAX_IDS)):
                    yield self._messages.delete_many(
                        _same_ids(found) | expired | by_server, session=self._outside
                    )
        except PyMongoError as error:
            logging.getLogger("evtoutbox").warning("expired IDs are left to a later purge: %s", error)

    def _await_majority(self) -> Steps[None]:
        """Return once no failover can undo what the transaction has read.

        A caller who is told of a duplicate may roll back, and then tell its sender that the first is safe.
        """
        nothing = {"_id": MinKey()}
        durable = {"level": "majority", "afterClusterTime": self._session.operation_time}
        yield from self._find(nothing, outside=True, readConcern=durable)
        # After a failover the read above succeeds too, but this one fails: the transaction is gone.
        yield from self._find(nothing)

    def _find(
        self, where: Document, *fields: str, outside: bool = False, **options: object
    ) -> Steps[list[Document]]:
        """Use a command, since `find` fails in a transaction that inherits a preference for secondaries."""
        command = {
            "find": self._messages.name,
            "filter": where,
            "projection": dict.fromkeys(("_id", *fields), 1),
            "hint": "_id_",
            "batchSize": 2 * _MAX_IDS,
            "singleBatch": True,
            **({"readConcern": {"level": "local"}} if outside else {}),
            **options,
        }
        session = self._outside if outside else self._session
        reply = yield self._database.command(command, session=session, read_preference=ReadPreference.PRIMARY)
        documents: list[Document] = reply["cursor"]["firstBatch"]
        return documents
