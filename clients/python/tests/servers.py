"""The servers that e2e/clients has started, seen without the client."""

import json
import os
import subprocess
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

import drivers
from evtoutbox import Message, Receipt

PLAIN_DRIVER = {"postgres": "psycopg", "mysql": "pymysql", "mariadb": "pymysql", "sqlite": "sqlite3"}
TEXT = "é世🙂\\'"
TOMORROW = datetime.now(UTC) + timedelta(days=1)


def variable(name):
    if name not in os.environ:
        pytest.skip(f"{name} is not set; run these tests through `go test ./clients` in e2e")
    return os.environ[name]


def url_of(store):
    return variable(f"EVTOUTBOX_{store.upper()}_URL")


def new_name():
    return "t" + uuid.uuid4().hex[:12]


def evtoutbox(*args, **variables):
    env = {name: value for name, value in os.environ.items() if not name.startswith("EVTOUTBOX_")}
    command = [variable("EVTOUTBOX_BIN"), *args]
    done = subprocess.run(command, capture_output=True, text=True, env=env | variables, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sql(store, *statements):
    """Run statements that each commit, and return the last one's first column."""
    opener = getattr(drivers, "open_" + PLAIN_DRIVER[store])
    with opener(url_of(store), False) as connection, closing(connection.cursor()) as cursor:
        for statement in statements:
            cursor.execute(statement)
        cells = [row[0] for row in cursor.fetchall()] if cursor.description else []
    return [cell.decode() if isinstance(cell, bytes) else cell for cell in cells]


def mongo():
    return drivers.mongo_client(url_of("mongodb"), False).get_default_database()


def stored(store, prefix, table="outbox"):
    """Return the rest of each committed ID that has the prefix, in the order of writing."""
    if store == "mongodb":
        ids = [found["_id"] for found in mongo()[table].find({"_id": {"$regex": "^" + prefix}}).sort("seq")]
    else:
        ids = sql(store, f"SELECT id FROM {table} WHERE id LIKE '{prefix}%' ORDER BY seq")
    return [id.removeprefix(prefix) for id in ids]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def exercise(outbox, inbox, tx, p):
    """Make every kind of call, and leave one message for `assert_intact`."""
    first = Message(TEXT, TEXT, id=p + TEXT, key=TEXT, headers={"h": TEXT}, deliver_after=TOMORROW)
    second = Message("t", b"", id=p, deliver_after=TOMORROW)
    assert outbox.enqueue(tx, first) == [Receipt(first.id, False)]
    assert outbox.enqueue(tx, first, second) == [Receipt(first.id, True), Receipt(p, False)]
    assert [each.outcome for each in outbox.cancel(tx, p, p + "none")] == ["cancelled", "not_found"]
    assert [inbox.mark_seen(tx, p + TEXT) for _ in range(2)] == [False, True]


def assert_intact(url, p, *flags):
    shown = json.loads(evtoutbox("show", "--store", url, "--json", *flags, p + TEXT))
    assert (shown["topic"], shown["key"], shown["payload"], shown["headers"]) == (
        TEXT,
        TEXT,
        TEXT,
        {"h": TEXT},
    )
