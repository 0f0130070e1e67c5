import json
import os
import re
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

from ._errors import IDConflictError, InvalidMessageError
from ._trace import trace_headers

DEFAULT_MESSAGE_BYTES = 960 << 10
MAX_MESSAGE_BYTES = 8 << 20
MAX_TEXT_BYTES = 255
MAX_HEADERS = 128
MAX_HEADER_BYTES = 32 << 10

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")
SURROGATE = re.compile("[\ud800-\udfff]")
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+\-.^_`|~]+")

# The relay reads the very first instant of the year 1 as no time at all, and a store may refuse it.
_EARLIEST_TIME = datetime(1, 1, 1, microsecond=1000, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Message:
    """A message to enqueue."""

    topic: str
    payload: object
    """Bytes go as they are, a str as UTF-8, and any other value as JSON."""
    _: KW_ONLY
    id: str | None = None
    """Identifies this message, not the entity that it is about. The default is a new UUIDv7."""
    key: str | None = None
    """Messages with the same key are delivered in order, even across topics."""
    headers: Mapping[str, str] | None = None
    priority: int = 0
    """Higher goes first, but never ahead of an earlier message with the same key."""
    deliver_after: datetime | None = None
    """Delays the message until then, and takes it out of its key's order. It needs a time zone."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """What `enqueue` did with one message. For a duplicate, it added nothing."""

    id: str
    duplicate: bool


class CancelOutcome(StrEnum):
    """The result of cancelling one ID."""

    CANCELLED = "cancelled"
    """The message will never be sent, if the transaction commits."""
    TOO_LATE = "too_late"
    """The message stays, because it is due, was attempted or was never scheduled."""
    NOT_FOUND = "not_found"
    """No such message is stored. It may have been sent."""


@dataclass(frozen=True, slots=True)
class Cancellation:
    """What `cancel` did about one ID."""

    id: str
    outcome: CancelOutcome


@dataclass(frozen=True, slots=True)
class StoredMessage:
    """A valid message, in the form in which it is stored."""

    id: str
    topic: str
    key: str | None
    payload: bytes
    headers: dict[str, str]
    priority: int
    deliver_after: datetime | None

    def text(self) -> str:
        """Decode the payload as UTF-8."""
        return self.payload.decode()

    def json(self) -> Any:
        """Parse the payload as JSON."""
        return json.loads(self.payload)

    @property
    def size(self) -> int:
        """The bytes that count towards `max_message_bytes`."""
        text = self.id + self.topic + (self.key or "")
        return len(text.encode()) + _header_bytes(self.headers) + len(self.payload)


Identities = dict[str, tuple[str, str | None]]
"""The topic and key that each ID is stored with."""


def prepare(messages: Sequence[Message], limit: int) -> list[StoredMessage]:
    """Give the messages their IDs and the current trace, or refuse them all."""
    trace = trace_headers()
    prepared = []
    for place, message in enumerate(messages, 1):
        try:
            prepared.append(_with_trace(_validated(message, limit), trace, limit))
        except InvalidMessageError as error:
            if len(messages) > 1:
                error.add_note(f"This is message {place} of {len(messages)}.")
            raise
    return prepared


def deduplicate(
    messages: Iterable[StoredMessage], stored: Identities
) -> tuple[list[StoredMessage], list[Receipt]]:
    """Return the messages to insert, and a receipt for all. A repeated ID counts as stored."""
    known = dict(stored)
    fresh, receipts = [], []
    for message in messages:
        first = known.get(message.id)
        if first is None:
            known[message.id] = (message.topic, message.key)
            fresh.append(message)
        elif first != (message.topic, message.key):
            raise IDConflictError(message.id, *first)
        receipts.append(Receipt(message.id, duplicate=first is not None))
    return fresh, receipts


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def required_text(field: str, value: object) -> str:
    text = _optional_text(field, value)
    if text is None:
        raise InvalidMessageError(field, "is required")
    return text


def _validated(message: Message, limit: int) -> StoredMessage:
    if not isinstance(message, Message):
        raise TypeError(f"expected a Message, not {type(message).__name__}; pass a list as *messages")
    stored = StoredMessage(
        id=_optional_text("id", message.id) or _uuid7(),
        topic=required_text("topic", message.topic),
        key=_optional_text("key", message.key),
        payload=_payload(message.payload),
        headers=_headers(message.headers),
        priority=_priority(message.priority),
        deliver_after=_deliver_after(message.deliver_after),
    )
    if stored.size > limit:
        remedy = "store the data elsewhere" if stored.size > MAX_MESSAGE_BYTES else "raise max_message_bytes"
        raise InvalidMessageError(
            "payload",
            f"makes the message {stored.size} bytes; the limit is {limit}, so send less or {remedy}",
        )
    return stored


def _with_trace(message: StoredMessage, trace: dict[str, str], limit: int) -> StoredMessage:
    """Add the trace headers, unless the message has its own or they would make it invalid."""
    if not trace:
        return message
    taken = {name.lower() for name in message.headers}
    if "traceparent" in taken:
        return message
    added = {name: value for name, value in trace.items() if name.lower() not in taken}
    try:
        traced = replace(message, headers=_headers(message.headers | added))
    except InvalidMessageError:
        return message
    return traced if traced.size <= limit else message


def _uuid7() -> str:
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    fraction = nanoseconds * 4096 // 1_000_000  # So that IDs sort within a millisecond too.
    random = int.from_bytes(os.urandom(8)) >> 2
    return str(uuid.UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64 | 2 << 62 | random))


def _text_fault(text: object) -> str | None:
    """Say why some broker or database would alter or refuse the text."""
    if not isinstance(text, str):
        return f"must be a str, not {type(text).__name__}"
    if SURROGATE.search(text):
        return "contains a lone surrogate, which UTF-8 cannot hold; encode binary data, as base64 for example"
    if CONTROL.search(text):
        return "contains a control character, such as a newline or tab; remove or encode it"
    if text.startswith(" ") or text.endswith(" "):
        return "begins or ends with a space; trim it"
    return None


def _optional_text(field: str, value: Any) -> str | None:
    if value is None:
        return None
    if fault := _text_fault(value):
        raise InvalidMessageError(field, fault)
    encoded = str.encode(value)
    if len(encoded) > MAX_TEXT_BYTES:
        raise InvalidMessageError(field, f"is {len(encoded)} bytes long; the limit is {MAX_TEXT_BYTES}")
    return encoded.decode() or None  # A plain str, since a driver may adapt a subclass such as an enum.


def _payload(payload: object) -> bytes:
    if isinstance(payload, bytes | bytearray | memoryview):
        return bytes(payload)
    try:
        return (payload if isinstance(payload, str) else compact_json(payload)).encode()
    except UnicodeEncodeError:
        raise InvalidMessageError("payload", "contains a lone surrogate, which UTF-8 cannot hold") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidMessageError(
            "payload", f"cannot be sent as JSON ({error}); serialize it yourself, and pass bytes or a str"
        ) from None


def _header_bytes(headers: Mapping[str, str]) -> int:
    return sum(len(name) + len(value.encode()) for name, value in headers.items())


def _headers(headers: Mapping[str, str] | None) -> dict[str, str]:
    def invalid(problem: str) -> InvalidMessageError:
        return InvalidMessageError("headers", problem)

    if headers is None:
        return {}
    if not isinstance(headers, Mapping):
        raise invalid(f"must be a mapping, not {type(headers).__name__}")
    if len(headers) > MAX_HEADERS:
        raise invalid(f"has {len(headers)} entries; the limit is {MAX_HEADERS}")
    spellings: dict[str, str] = {}
    for name, value in headers.items():
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            raise invalid(f"has the name {name!r:.64}; use only letters, digits and !#$%&'*+-.^_`|~")
        if name.lower().startswith("outbox-"):
            raise invalid(f"has the name {name!r:.64}; names that begin with 'Outbox-' are reserved")
        if (first := spellings.setdefault(name.lower(), name)) != name:
            raise invalid(f"has both {first!r:.64} and {name!r:.64}; names must differ by more than case")
        if fault := _text_fault(value):  # The value stays out of the error, since it may be a secret.
            raise invalid(f"has a value for {name!r:.64} that {fault}")
    if (size := _header_bytes(headers)) > MAX_HEADER_BYTES:
        raise invalid(f"holds {size} bytes; the limit is {MAX_HEADER_BYTES}, so move data to the payload")
    return dict(headers)


def _priority(priority: object) -> int:
    if not isinstance(priority, int) or isinstance(priority, bool):
        raise InvalidMessageError("priority", f"must be an int, not {type(priority).__name__}")
    if not -32768 <= priority <= 32767:
        raise InvalidMessageError("priority", "is out of range; keep it between -32768 and 32767")
    return int(priority)


def _deliver_after(when: object) -> datetime | None:
    """Round up to a whole millisecond, which every database can hold."""
    if when is None:
        return None
    if not isinstance(when, datetime):
        raise InvalidMessageError("deliver_after", f"must be a datetime, not {type(when).__name__}")
    if when.utcoffset() is None:
        raise InvalidMessageError("deliver_after", "has no time zone; give it one, as datetime.now(UTC) does")
    try:
        utc = when.astimezone(UTC)
        return max(utc + timedelta(microseconds=-utc.microsecond % 1000), _EARLIEST_TIME)
    except OverflowError:
        raise InvalidMessageError("deliver_after", "is outside the years 1 to 9999 in UTC") from None
