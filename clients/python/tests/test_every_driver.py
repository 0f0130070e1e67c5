import json
import os
import sys
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import pytest

from drivers import STORES, Client, wait
from evtoutbox import IDConflictError, InvalidMessageError, Message, NoTransactionError, Receipt, SetupError
from servers import TEXT, TOMORROW, eventually, evtoutbox, mongo, sql, stored, url_of

CELLS = [(driver, store) for driver, stores in STORES.items() for store in stores]
ONE_FOR_EACH_STORE = [
    ("asyncpg", "postgres"),
    ("pymysql", "mysql"),
    ("sqlalchemy", "mariadb"),
    ("sqlite3", "sqlite"),
    ("pymongo", "mongodb"),
]
every_cell = pytest.mark.parametrize(("driver", "store"), CELLS)


@pytest.mark.parametrize(
    ("driver", "store"), CELLS if os.environ.get("EVTOUTBOX_TEST_LONG") else ONE_FOR_EACH_STORE
)
def test_conforms(driver, store):
    tests = Path(__file__).parent
    flags = ["--producer", "--json", "--patience", "2m", "--store", url_of(store)]
    adapter = [sys.executable, str(tests / "conform_adapter.py"), driver]
    report = evtoutbox("conform", *flags, "--", *adapter, PYTHONPATH=str(tests.parent / "src"))
    assert {rule["verdict"] for rule in json.loads(report)["rules"]} == {"passed"}, report


@pytest.mark.parametrize(("driver", "store"), ONE_FOR_EACH_STORE)
def test_the_earliest_datetime_is_a_delivery_time(driver, store, p):
    with Client(driver, url_of(store)).transaction("rollback") as tx:
        tx.enqueue(Message("t", b"", id=p, deliver_after=datetime.min.replace(tzinfo=UTC)))
        assert tx.cancel(p) == ["too_late"]


@every_cell
def test_exists_only_if_the_transaction_commits(driver, store, p):
    client = Client(driver, url_of(store))
    for end in ("rollback", "commit"):
        with client.transaction(end) as tx:
            tx.enqueue(Message("t", b"", id=p + end))
            assert not tx.mark_seen(p + end)
            assert stored(store, p) == []
    assert stored(store, p) == stored(store, p, "inbox") == ["commit"]

    with client.transaction("none") as tx:
        for call, argument in ((tx.enqueue, Message("t", b"", id=p)), (tx.cancel, p), (tx.mark_seen, p)):
            with pytest.raises(NoTransactionError):
                call(argument)
    with pytest.raises(NoTransactionError, match="not NoneType"):
        wait(client.outbox.enqueue(None, Message("t", b"")))
    assert stored(store, p) == stored(store, p, "inbox") == ["commit"]


@every_cell
def test_every_field_is_stored_as_it_was_given(driver, store, p):
    payload, when = bytes(range(256)), datetime(2131, 2, 3, 4, 5, 6, 789_000, UTC)
    fields = {"key": TEXT, "headers": {"h": TEXT}, "priority": -7}
    with Client(driver, url_of(store)).transaction() as tx:
        [receipt] = tx.enqueue(Message(TEXT, payload, deliver_after=when, **fields))
    shown = json.loads(evtoutbox("show", "--store", url_of(store), "--json", receipt.id))
    assert shown.items() >= {"topic": TEXT, "payload_base64": b64encode(payload).decode(), **fields}.items()
    assert datetime.fromisoformat(shown["deliver_after"]) == when


@every_cell
def test_a_copy_or_a_refusal_leaves_the_transaction_usable(driver, store, p):
    def message(name, key="clé"):
        return Message("t", {"n": 1}, id=p + name, key=key, headers={"h": "é"})

    client = Client(driver, url_of(store))
    with client.transaction() as tx:
        tx.enqueue(message("é"))
        tx.mark_seen(p)
    with client.transaction() as tx:
        assert tx.mark_seen(p)
        receipts = tx.enqueue(message("c"), message("é"), message("b"), message("c"))
        assert [receipt.duplicate for receipt in receipts] == [False, True, False, True]
        with pytest.raises(IDConflictError) as conflict:
            tx.enqueue(message("x"), message("é", key=None), message("y"))
        assert (conflict.value.id, conflict.value.key) == (p + "é", "clé")
        with pytest.raises(InvalidMessageError):
            tx.enqueue(message("x"), message("y", key="\n"))
        assert tx.enqueue() == tx.cancel() == []
        tx.enqueue(message("a"))
    assert stored(store, p) == ["é", "c", "b", "a"]


@every_cell
def test_cancels_and_reschedules(driver, store, p):
    client = Client(driver, url_of(store))
    later, moved = (Message("t", b"", id=p + name, deliver_after=TOMORROW) for name in ("later", "moved"))
    with client.transaction() as tx:
        tx.enqueue(later, moved, Message("t", b"", id=p + "now"))
    with client.transaction() as tx:
        outcomes = tx.cancel(p + "now", later.id, p + "none", moved.id, later.id)
        assert outcomes == ["too_late", "cancelled", "not_found", "cancelled", "cancelled"]
        assert tx.cancel(later.id, "", "a\0b", "\ud800", "x" * 300) == ["not_found"] * 5
        assert tx.enqueue(moved) == [Receipt(moved.id, duplicate=False)]
    assert stored(store, p) == ["now", "moved"]


ODD = "a \"b\" `c` %s ?:d $1 '{e}'"


@cache
def odd_tables(store):
    names = [name.replace("$", "") if store == "mongodb" else name for name in (ODD + "o", ODD + "i")]
    evtoutbox("migrate", "--store", url_of(store), "--table", names[0])
    evtoutbox("migrate", "--store", url_of(store), "--table", names[1], "--inbox")
    return names


@every_cell
def test_a_name_is_only_text(driver, store, p):
    client = Client(driver, url_of(store), *odd_tables(store))
    messages = [Message("t", b"", id=p + name, deliver_after=TOMORROW) for name in "ab"]
    with client.transaction() as tx:
        assert [r.duplicate for r in tx.enqueue(*messages) + tx.enqueue(messages[0])] == [False, False, True]
        assert tx.cancel(p + "a", p + "c") == ["cancelled", "not_found"]
        assert [tx.mark_seen(p), tx.mark_seen(p)] == [False, True]
    assert stored(store, p) == []


@pytest.mark.parametrize(("driver", "store"), [cell for cell in CELLS if cell[1] != "mongodb"])
def test_a_missing_table_names_the_remedy(driver, store):
    client = Client(driver, url_of(store), "absent", "absent")
    for call, argument in (("enqueue", Message("t", b"")), ("cancel", "a"), ("mark_seen", "a")):
        with pytest.raises(SetupError, match=r"absent.*evtoutbox migrate"), client.transaction() as tx:
            getattr(tx, call)(argument)


@every_cell
def test_mark_seen_purges_only_what_has_expired(driver, store, p):
    client = Client(driver, url_of(store))
    with client.transaction() as tx:
        tx.mark_seen(p + "kept")
        tx.mark_seen(p + "old")
    if store == "mongodb":
        mongo().inbox.update_one({"_id": p + "old"}, {"$set": {"expires_at": TOMORROW - timedelta(days=2)}})
    else:
        past = 1 if store == "sqlite" else "'2001-01-01'"
        sql(store, f"UPDATE inbox SET expires_at = {past} WHERE id = '{p}old'")
    fresh = iter(range(10**6))

    def purged():
        with client.transaction() as tx:
            for _ in range(32):
                tx.mark_seen(f"other-{p}-{next(fresh)}")
        return stored(store, p, "inbox") == ["kept"]

    eventually(purged)


@pytest.mark.parametrize("driver", ["psycopg", "pymysql", "sqlite3", "pymongo"])
def test_takes_the_largest_message(driver, p):
    for store in STORES[driver]:
        with Client(driver, url_of(store), max_message_bytes=8 << 20).transaction("rollback") as tx:
            assert tx.enqueue(Message("t", b"\0" * ((8 << 20) - 1 - len(p)), id=p)) == [Receipt(p, False)]
