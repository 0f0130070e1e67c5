import asyncio
import json
import pickle
import time
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from enum import Enum
from pathlib import Path

import pytest
from opentelemetry import baggage, context, trace

from conform_adapter import message
from evtoutbox import IDConflictError, InvalidMessageError, Message, SetupError
from evtoutbox.testing import AsyncFakeInbox, AsyncFakeOutbox, FakeInbox, FakeOutbox
from servers import TOMORROW

VECTORS = json.loads((Path(__file__).parents[3] / "docs/vectors.json").read_text())


def expand(value):
    if isinstance(value, dict):
        return {name: expand(each) for name, each in value.items()}
    if isinstance(value, list):
        return "".join((chr(text) if isinstance(text, int) else text) * count for text, count in value)
    return value


def vectors(*lists):
    cases = [pytest.param(expand(vector), id=vector["name"]) for name in lists for vector in VECTORS[name]]
    return pytest.mark.parametrize("vector", cases)


def store(message, **options):
    outbox = FakeOutbox(**options)
    outbox.enqueue(None, message)
    return outbox.messages[0]


@vectors("accepted")
def test_accepts(vector):
    given = message(vector["message"])
    stored = store(given)
    assert stored.payload.hex() == vector["body_hex"]
    assert (stored.topic, stored.key, stored.headers) == (given.topic, given.key or None, given.headers or {})
    assert (stored.priority, stored.deliver_after) == (given.priority, given.deliver_after)


@vectors("refused", "malformed")
def test_refuses(vector):
    with pytest.raises(InvalidMessageError) as refusal:
        store(message(vector["message"]))
    assert refusal.value.field == vector["field"]


@pytest.mark.parametrize(
    ("payload", "body"),
    [
        ({"a": [1, 2.5, None], "é": "\\"}, '{"a":[1,2.5,null],"é":"\\\\"}'.encode()),
        ('"text"', b'"text"'),
        (None, b"null"),
        (7, b"7"),
        (bytearray(b"\xff"), b"\xff"),
        (memoryview(b"abc")[1:], b"bc"),
    ],
)
def test_payloads(payload, body):
    assert store(Message("t", payload)).payload == body


CIRCULAR = []
CIRCULAR.append(CIRCULAR)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(
            ("payload", value)
            for value in ([float("nan")], float("inf"), {1}, CIRCULAR, "\ud800", ["\ud800"])
        ),
        ("topic", None),
        ("id", uuid.UUID(int=0)),
        ("key", 0),
        ("headers", [("a", "b")]),
        ("headers", {"a": 1}),
        ("headers", {1: "a"}),
        ("priority", True),
        ("priority", 1.0),
        ("deliver_after", datetime(2030, 1, 1)),
        ("deliver_after", date(2030, 1, 1)),
        ("deliver_after", datetime.max.replace(tzinfo=UTC)),
    ],
)
def test_refuses_what_only_python_can_say(field, value):
    with pytest.raises(InvalidMessageError, match=f"^invalid message: {field} "):
        store(Message(**{"topic": "t", "payload": b"", field: value}))


def test_an_error_says_which_message_and_keeps_a_headers_value_secret():
    with pytest.raises(InvalidMessageError, match="message 2 of 2") as refusal:
        FakeOutbox().enqueue(
            None, Message("t", b""), Message("t", b"", headers={"Authorization": "hunter2\n"})
        )
    assert "hunter2" not in repr(refusal.value)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
    with pytest.raises(TypeError, match=r"\*messages"):
        FakeOutbox().enqueue(None, [Message("t", b"")])


def test_an_enum_is_its_value():
    topic = Enum("Topic", {"PLACED": "orders.placed"}, type=str).PLACED
    assert repr(store(Message(topic, b"")).topic) == "'orders.placed'"


def test_a_delivery_time_is_never_made_earlier():
    when = datetime(2030, 1, 1, 0, 59, 59, 999_001, timezone(timedelta(hours=1)))
    assert (
        store(Message("t", b"", deliver_after=when)).deliver_after.isoformat() == "2030-01-01T00:00:00+00:00"
    )


def test_a_missing_id_is_a_uuid7_of_now():
    before = time.time_ns() // 10**6
    ids = {uuid.UUID(receipt.id) for receipt in FakeOutbox().enqueue(None, *[Message("t", b"")] * 1000)}
    assert len(ids) == 1000
    assert all(id.version == 7 and before <= id.int >> 80 <= time.time_ns() // 10**6 for id in ids)


@pytest.mark.parametrize(
    ("kind", "option", "value"),
    [
        (FakeOutbox, "table", ""),
        (FakeOutbox, "schema", "a\0"),
        (FakeOutbox, "max_message_bytes", (8 << 20) + 1),
        (FakeInbox, "retention", timedelta(0)),
        (FakeInbox, "retention", timedelta.max),
        (FakeInbox, "retention", 3600),
    ],
)
def test_refuses_a_bad_option(kind, option, value):
    with pytest.raises(SetupError, match=f"^{option} "):
        kind(**{option: value})


def test_carries_the_trace_unless_the_message_has_one_or_no_room():
    assert store(Message("t", b"")).headers == {}
    span = trace.NonRecordingSpan(trace.SpanContext(0xA, 0xB, False, trace.TraceFlags(1)))
    token = context.attach(baggage.set_baggage("tenant", "acme", trace.set_span_in_context(span)))
    try:
        parent, own = f"00-{0xA:032x}-{0xB:016x}-01", {"Baggage": "mine=1"}
        assert store(Message("t", b"")).headers == {"traceparent": parent, "baggage": "tenant=acme"}
        assert store(Message("t", b"", headers=own)).headers == {"traceparent": parent, "Baggage": "mine=1"}
        assert own == {"Baggage": "mine=1"}
        for headers in ({"Traceparent": "mine"}, {f"h{n}": "" for n in range(128)}):
            assert store(Message("t", b"", headers=headers)).headers == headers
        assert store(Message("t", b"", id="a"), max_message_bytes=2).headers == {}
    finally:
        context.detach(token)


def test_the_fake_outbox_behaves_as_a_store():
    outbox, order = FakeOutbox(), {"id": 1}
    first, later = Message("t", order, id="a"), Message("t", b"", id="b", deliver_after=TOMORROW)
    assert [receipt.duplicate for receipt in outbox.enqueue(None, first, later, first)] == [
        False,
        False,
        True,
    ]
    order["id"] = 2
    with pytest.raises(IDConflictError):
        outbox.enqueue(None, Message("t", b"", id="c"), Message("other", b"", id="a"))
    assert [each.outcome for each in outbox.cancel(None, *"abc")] == ["too_late", "cancelled", "not_found"]
    outbox.fail_with = ConnectionError()
    with pytest.raises(ConnectionError):
        outbox.enqueue(None, later)
    assert [(m.id, m.json()) for m in outbox.messages] == [("a", {"id": 1})]
    assert [m.id for m in outbox.cancelled] == ["b"]


def test_the_other_fakes():
    inbox = FakeInbox()
    assert [inbox.mark_seen(None, id) for id in "aab"] == [False, True, False]
    assert inbox.seen == {"a", "b"}
    with pytest.raises(InvalidMessageError, match="id is required"):
        inbox.mark_seen(None, "")

    async def main():
        outbox, inbox = AsyncFakeOutbox(), AsyncFakeInbox()
        await outbox.enqueue(None, Message("t", "é"))
        return outbox.messages[0].text(), [await inbox.mark_seen(None, "a") for _ in range(2)]

    assert asyncio.run(main()) == ("é", [False, True])
