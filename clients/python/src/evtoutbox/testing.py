"""Fakes for unit tests. They validate and de-duplicate as a store does.

They never touch the transaction, which may be None, so they cannot tell whether it commits.
"""

from datetime import UTC, datetime, timedelta
from threading import Lock
from typing import Any

from . import _api
from ._message import CancelOutcome, Receipt, StoredMessage, deduplicate
from ._steps import Operation, Steps, T, drive

__all__ = ["AsyncFakeInbox", "AsyncFakeOutbox", "FakeInbox", "FakeOutbox", "StoredMessage"]


class _Memory:
    def __init__(self) -> None:
        self.messages: dict[str, StoredMessage] = {}
        self.cancelled: list[StoredMessage] = []
        self.seen: dict[str, datetime] = {}

    def enqueue(self, messages: list[StoredMessage], chosen_ids: list[str]) -> Steps[list[Receipt]]:
        yield
        stored = {id: (m.topic, m.key) for id in chosen_ids if (m := self.messages.get(id))}
        fresh, receipts = deduplicate(messages, stored)
        self.messages |= {message.id: message for message in fresh}
        return receipts

    def cancel(self, ids: list[str]) -> Steps[dict[str, CancelOutcome]]:
        yield
        outcomes = {id: CancelOutcome.TOO_LATE for id in ids if id in self.messages}
        for id in outcomes:
            when = self.messages[id].deliver_after
            if when and when > datetime.now(UTC):
                self.cancelled.append(self.messages.pop(id))
                outcomes[id] = CancelOutcome.CANCELLED
        return outcomes

    def mark_seen(self, id: str, retention: timedelta, purge: bool) -> Steps[bool]:
        yield
        now = datetime.now(UTC)
        if self.seen.get(id, now) > now:
            return True
        self.seen[id] = now + retention
        return False


class _Fake:
    fail_with: Exception | None = None
    """While this is set, each call raises it and changes nothing, as when the database is down."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._memory = _Memory()
        self._lock = Lock()

    def _apply(self, operation: Operation[T]) -> T:
        if self.fail_with is not None:
            raise self.fail_with
        with self._lock:
            return drive(operation(self._memory), lambda _: None)


class _Recorder(_Fake):
    @property
    def messages(self) -> list[StoredMessage]:
        """The messages that were enqueued and not cancelled, in order."""
        with self._lock:
            return list(self._memory.messages.values())

    @property
    def cancelled(self) -> list[StoredMessage]:
        """The messages that were cancelled."""
        with self._lock:
            return list(self._memory.cancelled)


class _SeenRecorder(_Fake):
    @property
    def seen(self) -> set[str]:
        """The IDs that were marked as seen."""
        with self._lock:
            return set(self._memory.seen)


class FakeOutbox(_Recorder, _api.Outbox[object]):
    """Stands in for any `Outbox`, and takes its options."""

    def _run(self, tx: object, operation: Operation[T]) -> T:
        return self._apply(operation)


class AsyncFakeOutbox(_Recorder, _api.AsyncOutbox[object]):
    """Stands in for any `AsyncOutbox`, and takes its options."""

    async def _run(self, tx: object, operation: Operation[T]) -> T:
        return self._apply(operation)


class FakeInbox(_SeenRecorder, _api.Inbox[object]):
    """Stands in for any `Inbox`, and takes its options."""

    def _run(self, tx: object, operation: Operation[T]) -> T:
        return self._apply(operation)


class AsyncFakeInbox(_SeenRecorder, _api.AsyncInbox[object]):
    """Stands in for any `AsyncInbox`, and takes its options."""

    async def _run(self, tx: object, operation: Operation[T]) -> T:
        return self._apply(operation)
