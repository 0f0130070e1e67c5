import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, Self

from ._errors import InvalidDeliveryError, InvalidMessageError
from ._message import required_text


class _HasItems(Protocol):
    def items(self) -> Iterable[tuple[Any, Any]]: ...


_Headers = _HasItems | Iterable[tuple[Any, Any]] | None
_Body = bytes | bytearray | memoryview | str | None


class _AnyCase(Mapping[str, str]):
    """Headers whose names ignore case, since HTTP changes it on the way."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._pairs = {name.lower(): (name, value) for name, value in pairs}

    def __getitem__(self, name: str) -> str:
        return self._pairs[name.lower()][1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._pairs.values())

    def __len__(self) -> int:
        return len(self._pairs)

    def __repr__(self) -> str:
        return f"<headers {', '.join(self)}>"  # A value may be a secret, as Authorization's is.


@dataclass(frozen=True, slots=True)
class Delivery:
    """A message as a consumer gets it. A CloudEvent is read like any other delivery on its transport.

    Each constructor raises `InvalidDeliveryError` if the message has no valid `Outbox-Id`, or
    cannot be decoded.
    """

    id: str
    topic: str
    key: str | None
    created_at: datetime | None
    """When the message was enqueued, or None if its header is missing or invalid."""
    headers: Mapping[str, str]
    """All but the `Outbox-` headers. Names ignore case."""
    payload: bytes

    def text(self) -> str:
        """Decode the payload as UTF-8, or raise `InvalidDeliveryError`."""
        try:
            return self.payload.decode()
        except UnicodeDecodeError:
            raise InvalidDeliveryError("the payload is not UTF-8") from None

    def json(self) -> Any:
        """Parse the payload as JSON, or raise `InvalidDeliveryError`."""
        try:
            return json.loads(self.payload)
        except (ValueError, RecursionError):
            raise InvalidDeliveryError("the payload is not JSON") from None

    @classmethod
    def from_headers(cls, headers: _Headers, body: _Body = b"") -> Self:
        """Read a message from NATS, Kafka or RabbitMQ. Headers are a mapping or pairs, of text or bytes."""
        return cls._read(_texts(_pairs(headers)), body)

    @classmethod
    def from_http(cls, headers: _Headers, body: _Body = b"") -> Self:
        """Read a webhook's request. It does not verify the signature."""
        return cls.from_headers(((name, _undo_latin1(value)) for name, value in _pairs(headers)), body)

    @classmethod
    def from_redis(cls, fields: _Headers) -> Self:
        """Read the fields of a stream's entry."""
        named = dict(_texts(_pairs(fields)))
        if "payload" not in named:
            raise InvalidDeliveryError("the entry has no field named payload")
        body = named.pop("payload")
        if "Outbox-Header-payload" in named:
            named["payload"] = named.pop("Outbox-Header-payload")
        return cls._read(named.items(), body)

    @classmethod
    def from_sqs(cls, message: Mapping[str, Any]) -> Self:
        """Read a message from boto3's `receive_message`, or a record that SQS or SNS gave to Lambda.

        Receive with `MessageAttributeNames=["All"]`. Any SNS envelope is removed.
        """
        body, attributes = _aws_contents(message.get("Sns", message))
        if "Outbox-Id" not in attributes and "Outbox-Headers" not in attributes:
            envelope = _json_object(body)
            if envelope and envelope.get("Type") == "Notification":
                body, attributes = _aws_contents(envelope)
        packed = _json_object(attributes.get("Outbox-Headers", "{}"))
        if packed is None or not all(isinstance(value, str) for value in packed.values()):
            raise InvalidDeliveryError("the attribute Outbox-Headers is not a JSON object of strings")
        return cls._read((packed | attributes).items(), _aws_payload(body, attributes.get("Outbox-Encoding")))

    @classmethod
    def _read(cls, pairs: Iterable[tuple[str, str]], body: _Body) -> Self:
        headers = _AnyCase(pairs)
        try:
            id = required_text("Outbox-Id", headers.get("Outbox-Id"))
        except InvalidMessageError as error:
            raise InvalidDeliveryError(
                f"the message is not from a relay: the header {error.field} {error.problem}"
            ) from None
        try:
            written = headers.get("Outbox-Created-At")
            created_at = datetime.fromisoformat(written) if written else None
        except ValueError:
            created_at = None
        return cls(
            id=id,
            topic=headers.get("Outbox-Topic", ""),
            key=headers.get("Outbox-Key") or None,
            created_at=created_at,
            headers=_AnyCase(pair for pair in headers.items() if not pair[0].lower().startswith("outbox-")),
            payload=body.encode(errors="surrogateescape") if isinstance(body, str) else bytes(body or b""),
        )


def _pairs(headers: _Headers) -> Iterable[tuple[Any, Any]]:
    if headers is None:
        return ()
    return headers.items() if hasattr(headers, "items") else headers


def _texts(pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, str]]:
    """Leave out what a broker adds that is not text, such as RabbitMQ's x-death."""

    def text(value: str | bytes | bytearray) -> str:
        return value if isinstance(value, str) else value.decode(errors="surrogateescape")

    for name, value in pairs:
        if value is None or isinstance(value, str | bytes | bytearray):
            yield text(name), text(value or "")


def _undo_latin1(value: object) -> object:
    """The relay sends UTF-8, which WSGI, Starlette and http.server read as Latin-1."""
    try:
        return value.encode("latin-1").decode() if isinstance(value, str) else value
    except UnicodeError:
        return value


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _first(mapping: object, *names: str) -> Any:
    if not isinstance(mapping, Mapping):
        return None
    return next((mapping[name] for name in names if name in mapping), None)


def _aws_contents(message: Mapping[str, Any]) -> tuple[str, dict[str, str]]:
    """SQS, Lambda and SNS each spell the same fields in their own way."""
    body = _first(message, "Body", "body", "Message")
    attributes = _first(message, "MessageAttributes", "messageAttributes") or {}
    if not isinstance(body, str) or not isinstance(attributes, Mapping):
        raise InvalidDeliveryError("this is not one message from SQS or SNS, with its body and attributes")
    values = {
        name: _first(value, "StringValue", "stringValue", "Value") for name, value in attributes.items()
    }
    return body, {name: value for name, value in values.items() if isinstance(value, str)}


def _aws_payload(body: str, encoding: str | None) -> _Body:
    if encoding is None:
        return body
    if encoding == "empty":
        return b""
    if encoding != "base64":
        raise InvalidDeliveryError(
            f"the attribute Outbox-Encoding is {encoding!r:.32}, which this version cannot decode"
        )
    try:
        return base64.b64decode(body, validate=True)
    except ValueError:
        raise InvalidDeliveryError("the body is not base64, as the attribute Outbox-Encoding says") from None
