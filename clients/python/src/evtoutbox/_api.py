from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import timedelta
from typing import Generic, TypeVar

from ._errors import InvalidMessageError, NoTransactionError, SetupError
from ._message import (
    CONTROL,
    DEFAULT_MESSAGE_BYTES,
    MAX_MESSAGE_BYTES,
    MAX_TEXT_BYTES,
    SURROGATE,
    Cancellation,
    CancelOutcome,
    Message,
    Receipt,
    prepare,
    required_text,
)
from ._steps import Operation, Steps, Store, T

Tx = TypeVar("Tx", contravariant=True)

DEFAULT_RETENTION = timedelta(days=7)
MARKS_PER_PURGE = 64


class Table:
    """Says where an outbox or inbox is. It holds no connection, and threads and tasks may share it."""

    def __init__(self, table: str, schema: str | None) -> None:
        self._table = _name("table", table)
        self._schema = None if schema in (None, "") else _name("schema", schema)


class _OutboxBase(Table):
    def __init__(
        self,
        table: str = "outbox",
        *,
        schema: str | None = None,
        max_message_bytes: int = DEFAULT_MESSAGE_BYTES,
    ) -> None:
        super().__init__(table, schema)
        if not isinstance(max_message_bytes, int) or not 0 < max_message_bytes <= MAX_MESSAGE_BYTES:
            raise SetupError(f"max_message_bytes is {max_message_bytes!r}; use 1 to {MAX_MESSAGE_BYTES}")
        self._max_message_bytes = max_message_bytes

    def _enqueue(self, messages: Sequence[Message]) -> Operation[list[Receipt]]:
        prepared = prepare(messages, self._max_message_bytes)
        chosen_ids = sorted({stored.id for stored, given in zip(prepared, messages, strict=True) if given.id})

        def steps(store: Store) -> Steps[list[Receipt]]:
            return (yield from store.enqueue(prepared, chosen_ids)) if prepared else []

        return steps

    def _cancel(self, ids: Sequence[str]) -> Operation[list[Cancellation]]:
        for id in ids:
            if not isinstance(id, str):
                raise InvalidMessageError("id", f"must be a str, not {type(id).__name__}")
        possible = sorted({str.encode(id).decode() for id in ids if _can_be_stored(id)})

        def steps(store: Store) -> Steps[list[Cancellation]]:
            outcomes = (yield from store.cancel(possible)) if possible else {}
            return [Cancellation(id, outcomes.get(id, CancelOutcome.NOT_FOUND)) for id in ids]

        return steps


class _InboxBase(Table):
    def __init__(
        self, table: str = "inbox", *, schema: str | None = None, retention: timedelta = DEFAULT_RETENTION
    ) -> None:
        super().__init__(table, schema)
        # MySQL would make a later expiry NULL.
        if not isinstance(retention, timedelta) or not timedelta(0) < retention <= timedelta(days=365_000):
            raise SetupError(f"retention is {retention!r}; use a positive timedelta of up to 1,000 years")
        self._retention = retention
        self._marks = 0

    def _mark_seen(self, id: str) -> Operation[bool]:
        id = required_text("id", id)

        def steps(store: Store) -> Steps[bool]:
            # The first call purges too, so that short-lived processes also purge.
            seen = yield from store.mark_seen(id, self._retention, purge=self._marks % MARKS_PER_PURGE == 0)
            self._marks += not seen
            return seen

        return steps


class Outbox(_OutboxBase, ABC, Generic[Tx]):
    """Enqueues and cancels messages in the caller's transaction."""

    def enqueue(self, tx: Tx, /, *messages: Message) -> list[Receipt]:
        """Add the messages in order, and return a receipt for each. They exist only if `tx` commits.

        A message whose ID is still stored is skipped, and its receipt has `duplicate` set. After
        `InvalidMessageError` or `IDConflictError`, no message was added and the transaction is
        still usable. After any other error, roll it back.

        If OpenTelemetry is installed, the current trace context is added to each message's
        headers, unless the message has its own `traceparent` or would become too large.
        """
        return self._run(tx, self._enqueue(messages))

    def cancel(self, tx: Tx, /, *ids: str) -> list[Cancellation]:
        """Delete the messages that are scheduled, not yet due and never attempted.

        Return an outcome for each ID. If `tx` commits, a cancelled message is never sent. Its
        ID is free at once, so an `enqueue` in the same transaction reschedules it.
        """
        return self._run(tx, self._cancel(ids))

    @abstractmethod
    def _run(self, tx: Tx, operation: Operation[T]) -> T: ...


class AsyncOutbox(_OutboxBase, ABC, Generic[Tx]):
    """`Outbox`, for asyncio."""

    async def enqueue(self, tx: Tx, /, *messages: Message) -> list[Receipt]:
        """Add the messages to the transaction, as `Outbox.enqueue` does."""
        return await self._run(tx, self._enqueue(messages))

    async def cancel(self, tx: Tx, /, *ids: str) -> list[Cancellation]:
        """Cancel scheduled messages, as `Outbox.cancel` does."""
        return await self._run(tx, self._cancel(ids))

    @abstractmethod
    async def _run(self, tx: Tx, operation: Operation[T]) -> T: ...


class Inbox(_InboxBase, ABC, Generic[Tx]):
    """Remembers the IDs that a consumer has handled. Each consumer needs a table of its own."""

    def mark_seen(self, tx: Tx, /, id: str) -> bool:
        """Record the ID in the transaction. Return True if it was seen before, so the work can be skipped.

        If concurrent transactions mark the same ID, at most one gets False and commits. A rollback
        forgets the ID. Some calls also delete expired IDs, so the inbox needs no relay.
        """
        return self._run(tx, self._mark_seen(id))

    @abstractmethod
    def _run(self, tx: Tx, operation: Operation[T]) -> T: ...


class AsyncInbox(_InboxBase, ABC, Generic[Tx]):
    """`Inbox`, for asyncio."""

    async def mark_seen(self, tx: Tx, /, id: str) -> bool:
        """Record the ID and return True if it was seen before, as `Inbox.mark_seen` does."""
        return await self._run(tx, self._mark_seen(id))

    @abstractmethod
    async def _run(self, tx: Tx, operation: Operation[T]) -> T: ...


def require_type(tx: object, kinds: type | tuple[type, ...], wanted: str) -> None:
    """Refuse a pool, an engine or None, none of which is in a transaction."""
    if not isinstance(tx, kinds):
        raise NoTransactionError(f"no open transaction: pass {wanted}, not {type(tx).__name__}")


def require_transaction(is_open: object, remedy: str) -> None:
    if not is_open:
        raise NoTransactionError(f"no open transaction: {remedy}")


def _can_be_stored(id: str) -> bool:
    return "\0" not in id and not SURROGATE.search(id) and 0 < len(id.encode()) <= MAX_TEXT_BYTES


def _name(option: str, name: object) -> str:
    if not isinstance(name, str):
        raise SetupError(f"{option} must be a str, not {type(name).__name__}")
    if not name or CONTROL.search(name) or SURROGATE.search(name):
        raise SetupError(f"{option} is {name!r:.80}; use a name with no control characters")
    return name
