import json
import queue
import subprocess
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from drivers import Client
from evtoutbox import Delivery, InvalidDeliveryError, Message
from servers import evtoutbox, variable

WIRE = {
    "Outbox-Id": "é-1",
    "Outbox-Topic": "orders.placed",
    "Outbox-Key": "客户",
    "Outbox-Created-At": "2026-01-05T09:30:00.123456Z",
    "traceparent": "00-a-b-01",
}
IN_BYTES = [(name.encode(), value.encode()) for name, value in WIRE.items()]


def aws(attributes, value="StringValue"):
    return {name: {value: text} for name, text in attributes.items()}


NOTIFICATION = {"Type": "Notification", "Message": '{"n":1}', "MessageAttributes": aws(WIRE, "Value")}


@pytest.mark.parametrize(
    ("read", "args"),
    [
        pytest.param(Delivery.from_headers, (WIRE, b'{"n":1}'), id="nats"),
        pytest.param(Delivery.from_headers, ([(n.decode(), v) for n, v in IN_BYTES], b'{"n":1}'), id="kafka"),
        pytest.param(Delivery.from_headers, (WIRE | {"x-death": [{}], "n": 1}, b'{"n":1}'), id="rabbitmq"),
        pytest.param(Delivery.from_http, ([(n.lower(), v) for n, v in IN_BYTES], b'{"n":1}'), id="asgi"),
        pytest.param(
            Delivery.from_http, ({n.title(): v.decode("latin-1") for n, v in IN_BYTES}, '{"n":1}'), id="wsgi"
        ),
        pytest.param(Delivery.from_http, (WIRE, b'{"n":1}'), id="aiohttp"),
        pytest.param(Delivery.from_redis, ({b"payload": b'{"n":1}', **dict(IN_BYTES)},), id="redis"),
        pytest.param(Delivery.from_redis, ({"payload": '{"n":1}', **WIRE},), id="redis, decoded"),
        pytest.param(Delivery.from_sqs, ({"Body": '{"n":1}', "MessageAttributes": aws(WIRE)},), id="sqs"),
        pytest.param(
            Delivery.from_sqs,
            ({"body": '{"n":1}', "messageAttributes": aws(WIRE, "stringValue")},),
            id="lambda",
        ),
        pytest.param(Delivery.from_sqs, ({"Body": json.dumps(NOTIFICATION)},), id="sns to sqs"),
        pytest.param(Delivery.from_sqs, ({"Sns": NOTIFICATION},), id="sns to lambda"),
    ],
)
def test_reads_each_transport(read, args):
    delivery = read(*args)
    assert (delivery.id, delivery.topic, delivery.key) == ("é-1", "orders.placed", "客户")
    assert delivery.created_at == datetime(2026, 1, 5, 9, 30, 0, 123456, UTC)
    assert list(delivery.headers.values()) == [delivery.headers["TraceParent"]] == ["00-a-b-01"]
    assert (delivery.text(), delivery.json()) == ('{"n":1}', {"n": 1})
    assert "00-a-b-01" not in repr(delivery)


def test_a_bad_time_does_not_lose_the_message():
    assert Delivery.from_headers({"Outbox-Id": "a", "Outbox-Created-At": "noon"}).created_at is None


def test_redis_gives_a_header_its_name_back():
    fields = {b"payload": b"\xff\0", b"Outbox-Id": b"a", b"Outbox-Header-payload": b"mine"}
    delivery = Delivery.from_redis(fields)
    assert (delivery.payload, delivery.headers, delivery.key) == (b"\xff\0", {"payload": "mine"}, None)


def from_sqs(body, **attributes):
    attributes = {f"Outbox-{name}": value for name, value in {"Id": "a", **attributes}.items()}
    return Delivery.from_sqs({"Body": body, "MessageAttributes": aws(attributes)})


def test_sqs_undoes_the_encodings():
    assert from_sqs("-", Encoding="empty").payload == b""
    assert from_sqs("/wA=", Encoding="base64").payload == b"\xff\0"
    packed = from_sqs("x", Headers='{"Outbox-Key": "\\uffff", "a!": ""}')
    assert (packed.key, packed.headers) == ("\uffff", {"a!": ""})
    assert from_sqs(json.dumps(NOTIFICATION)).json() == NOTIFICATION


@pytest.mark.parametrize(
    "read",
    [
        lambda: Delivery.from_headers(None),
        lambda: Delivery.from_headers([("Outbox-Id", None)]),
        lambda: Delivery.from_headers({"Outbox-Id": b"\xff"}),
        lambda: Delivery.from_redis(WIRE),
        lambda: from_sqs("/w==", Encoding="base64").text(),
        lambda: Delivery.from_sqs({"Body": "{}"}),
        lambda: Delivery.from_sqs({"Records": []}),
        lambda: Delivery.from_sqs(
            {"Body": '{"Type": "Notification", "Message": "", "MessageAttributes": 1}'}
        ),
        lambda: from_sqs("!", Encoding="base64"),
        lambda: from_sqs("x", Encoding="gzip"),
        lambda: from_sqs("x", Headers='{"a": 1}'),
        lambda: from_sqs("{").json(),
        lambda: from_sqs("/w==", Encoding="base64").json(),
        lambda: from_sqs("[" * 100_000).json(),
    ],
)
def test_refuses_what_no_relay_sent(read):
    with pytest.raises(InvalidDeliveryError):
        read()


@pytest.mark.parametrize("flags", [[], ["--cloudevents-source", "/shop"]])
def test_reads_a_real_webhook(flags, tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            arrived.put(
                Delivery.from_http(self.headers, self.rfile.read(int(self.headers["Content-Length"])))
            )
            self.send_response(204)
            self.end_headers()

    arrived, url = queue.Queue(), f"sqlite:{tmp_path}/app.db"
    evtoutbox("migrate", "--store", url)
    with Client("sqlite3", url).transaction() as tx:
        tx.enqueue(Message("payées", b"\xff", id="100%-à", key="客户-Å", headers={"x-name": "Zoë"}))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        command = ["relay", "--store", url, "--transport", f"http://127.0.0.1:{server.server_port}", *flags]
        with subprocess.Popen([variable("EVTOUTBOX_BIN"), *command], env={}) as relay:
            try:
                got = arrived.get(timeout=120)
            finally:
                relay.kill()
    assert (got.id, got.topic, got.key, got.payload) == ("100%-à", "payées", "客户-Å", b"\xff")
    assert got.headers["x-name"] == "Zoë"
