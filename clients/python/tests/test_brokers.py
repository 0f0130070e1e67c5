"""The relay sends to real brokers, and each one's usual client receives."""

import os
import subprocess
from itertools import islice

import boto3
import confluent_kafka
import nats
import pika
import pytest
import redis

from drivers import Client, wait
from evtoutbox import Delivery, Message
from servers import evtoutbox, url_of, variable

HEADERS = {"X-Name": "Zoë", "payload": "mine", "odd!": "v"} | {f"h{n}": "v" for n in range(10)}
AWS_ENDPOINT = os.environ.get("AWS_ENDPOINT_URL") or None
PAYLOADS = [b'{"n":1}', b"\xff\0", b""]

# Each reader prepares its broker, yields once, and then yields the deliveries.


def read_nats(url):
    connection = wait(nats.connect(url))
    stream = connection.jetstream()
    wait(stream.add_stream(name="orders", subjects=["orders"]))
    subscription = wait(stream.subscribe("orders"))
    yield
    messages = [wait(subscription.next_msg(timeout=120)) for _ in PAYLOADS]
    wait(connection.close())
    yield from (Delivery.from_headers(msg.headers, msg.data) for msg in messages)


def read_kafka(url):
    consumer = confluent_kafka.Consumer({"bootstrap.servers": url.removeprefix("kafka://"), "group.id": "g"})
    consumer.assign([confluent_kafka.TopicPartition("orders", 0, 0)])
    yield
    while (msg := consumer.poll(120)) is not None:
        yield Delivery.from_headers(msg.headers(), msg.value())


def read_rabbitmq(url):
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.queue_declare("orders", durable=True)
        yield
        for _, properties, body in channel.consume("orders", auto_ack=True, inactivity_timeout=120):
            yield Delivery.from_headers(properties.headers, body)


def read_redis(url):
    client, last = redis.Redis.from_url(url, protocol=2, socket_timeout=180), "0"
    yield
    while True:
        [(_, [(last, fields)])] = client.xread({"orders": last}, count=1, block=120_000)
        yield Delivery.from_redis(fields)


def read_sqs(url):
    client = boto3.client("sqs", region_name=os.environ["AWS_REGION"], endpoint_url=AWS_ENDPOINT)
    yield
    for _ in range(120):
        reply = client.receive_message(QueueUrl=url, MessageAttributeNames=["All"], WaitTimeSeconds=1)
        for message in reply.get("Messages", []):
            client.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
            yield Delivery.from_sqs(message)


def read_sns(_):
    return read_sqs(url_of("sns_queue"))


@pytest.mark.parametrize("broker", ["nats", "kafka", "rabbitmq", "redis", "sqs", "sns"])
def test_reads_what_the_relay_sent(broker, tmp_path):
    store, url = f"sqlite:{tmp_path}/app.db", url_of(broker)
    evtoutbox("migrate", "--store", store)
    sent = [
        Message("orders", body, id=f"é-{n}", key="客户", headers=HEADERS) for n, body in enumerate(PAYLOADS)
    ]
    with Client("sqlite3", store).transaction() as tx:
        tx.enqueue(*sent)
    deliveries = globals()["read_" + broker](url)
    next(deliveries)
    transport = "sqs://" + url.partition("://")[2] if broker == "sqs" else url
    flags = ["--store", store, "--transport", transport, "--cloudevents-source", "/shop"]
    if broker in ("sqs", "sns") and AWS_ENDPOINT:
        flags += ["--aws-endpoint", AWS_ENDPOINT]
    with subprocess.Popen([variable("EVTOUTBOX_BIN"), "relay", *flags]) as relay:
        try:
            got = sorted(islice(deliveries, len(sent)), key=lambda delivery: delivery.id)
        finally:
            relay.kill()
    assert [(d.id, d.topic, d.key, d.payload) for d in got] == [
        (m.id, m.topic, m.key, m.payload) for m in sent
    ]
    assert all(HEADERS.items() <= d.headers.items() and d.created_at for d in got)
