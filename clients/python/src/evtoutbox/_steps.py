"""Each store's logic is written once, as a generator that yields requests and is sent their replies.

An adapter supplies only the function that answers a request, with or without `await`.
"""

from collections.abc import Awaitable, Callable, Generator, Iterator, Sequence
from datetime import timedelta
from typing import Any, Protocol, TypeVar, cast

from ._message import CancelOutcome, Receipt, StoredMessage

T = TypeVar("T")
Steps = Generator[Any, Any, T]

SEEN_TOPIC = "outbox.seen"


class Store(Protocol):
    """One outbox or inbox, in one kind of database."""

    def enqueue(self, messages: list[StoredMessage], chosen_ids: list[str]) -> Steps[list[Receipt]]:
        """Only `chosen_ids` can be stored already: the others have just been made."""

    def cancel(self, ids: list[str]) -> Steps[dict[str, CancelOutcome]]:
        """The IDs are distinct, and sorted so that two calls cannot deadlock."""

    def mark_seen(self, id: str, retention: timedelta, purge: bool) -> Steps[bool]:
        """`purge` is true on some calls, for the databases that have no trigger to do it."""


Operation = Callable[[Store], Steps[T]]


def drive(steps: Steps[T], answer: Callable[[Any], object]) -> T:
    try:
        request = next(steps)
        while True:
            try:
                reply = answer(request)
            except BaseException as error:
                request = steps.throw(error)
            else:
                request = steps.send(reply)
    except StopIteration as done:
        return cast(T, done.value)


async def drive_async(steps: Steps[T], answer: Callable[[Any], Awaitable[object]]) -> T:
    try:
        request = next(steps)
        while True:
            try:
                reply = await answer(request)
            except BaseException as error:
                request = steps.throw(error)
            else:
                request = steps.send(reply)
    except StopIteration as done:
        return cast(T, done.value)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
