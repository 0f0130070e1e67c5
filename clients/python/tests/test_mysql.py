from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pymysql
import pytest
from pymysql.constants import CLIENT

from drivers import Client, login
from evtoutbox import IDConflictError, Message, NoTransactionError, Receipt, SetupError
from evtoutbox.pymysql import Inbox, Outbox
from servers import TOMORROW, assert_intact, eventually, evtoutbox, exercise, sql, stored, url_of

pytestmark = pytest.mark.parametrize("store", ["mysql", "mariadb"])


def connect(store, **options):
    return pymysql.connect(**login(url_of(store)) | options)


def query(connection, statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall()


@pytest.mark.parametrize(
    "options",
    [
        {"cursorclass": pymysql.cursors.SSDictCursor, "client_flag": CLIENT.FOUND_ROWS, "use_unicode": False},
        {"charset": "latin1", "sql_mode": "NO_BACKSLASH_ESCAPES,ANSI"},
        {"charset": "gbk", "sql_mode": "TRADITIONAL", "conv": pymysql.converters.encoders},
        {"init_command": "SET sql_select_limit = 0, sql_safe_updates = 1, time_zone = '+09:00'"},
    ],
)
def test_the_connections_settings_change_nothing(store, options, p):
    with connect(store, **options) as connection:
        exercise(Outbox(), Inbox(), connection, p)
        connection.commit()
    assert_intact(url_of(store), p)


def test_sees_past_the_snapshot(store, p):
    client = Client("pymysql", url_of(store))
    copy, scheduled = (
        Message("t", b"", id=p + "copy"),
        Message("t", b"", id=p + "later", deliver_after=TOMORROW),
    )
    with client.transaction() as old:
        query(old.raw, "/*M!101108 SET innodb_snapshot_isolation = OFF */")  # On, it asks for a retry.
        query(old.raw, "SELECT count(*) FROM outbox")
        with client.transaction() as tx:
            tx.enqueue(copy, scheduled)
            tx.mark_seen(p)
        assert old.enqueue(copy) == [Receipt(copy.id, True)]
        assert old.cancel(scheduled.id, copy.id) == ["cancelled", "too_late"]
        assert old.mark_seen(p)
    assert stored(store, p) == ["copy"]


def test_refuses_a_transaction_that_a_deadlock_has_ended(store, p):
    def mark(connection, name):
        try:
            Inbox().mark_seen(connection, p + name)
        except pymysql.OperationalError as error:
            return error.args[0]

    with connect(store, autocommit=True) as one, connect(store, autocommit=True) as two:
        for connection, name in ((one, "a"), (two, "b")):
            connection.begin()
            mark(connection, name)
        with ThreadPoolExecutor() as threads:
            codes = list(threads.map(mark, (one, two), "ba"))
        assert set(codes) == {None, 1213}
        with pytest.raises(NoTransactionError):
            Outbox().enqueue((one, two)[codes.index(1213)], Message("t", b"", id=p))
    assert stored(store, p) == []


def test_an_open_purge_holds_up_nobody_and_takes_no_snapshot(store, p):
    evtoutbox("migrate", "--store", url_of(store), "--table", p, "--inbox")
    with connect(store) as purger, connect(store, init_command="SET innodb_lock_wait_timeout = 1") as other:
        brief = Inbox(p, retention=timedelta(microseconds=1))
        for name in "fmt":
            brief.mark_seen(other, name)
        other.commit()
        assert "t" in stored(store, "", p)

        Inbox(p).mark_seen(purger, "n")
        assert [Inbox(p).mark_seen(other, name) for name in "agzz"] == [False, False, False, True]
        other.commit()
        assert query(purger, f"SELECT id FROM {p} ORDER BY id") == ((b"a",), (b"g",), (b"n",), (b"z",))


def test_the_documented_privileges_are_enough(store, p):
    database = login(url_of(store))["database"]
    grant = f"GRANT {{}} ON {database}.{{}} TO {p}".format
    sql(store, f"CREATE USER {p}", grant("INSERT, SELECT (id, topic, ordering_key, revision)", "outbox"))
    try:
        sql(store, grant("INSERT", "inbox"))
        with connect(store, user=p, password="", database=None) as producer:
            outbox, message = Outbox(schema=database), Message("t", b"", id=p)
            assert [outbox.enqueue(producer, message)[0].duplicate for _ in range(2)] == [False, True]
            assert [Inbox(schema=database).mark_seen(producer, p) for _ in range(2)] == [False, True]
            producer.rollback()
        sql(store, grant("SELECT (started, deliver_after), DELETE", "outbox"))
        with connect(store, user=p, password="") as canceller:
            exercise(Outbox(), Inbox(), canceller, p)
            Outbox().enqueue(canceller, message)
            with pytest.raises(IDConflictError):
                Outbox().enqueue(canceller, Message("t", b""), Message("other", b"", id=p))
    finally:
        sql(store, f"DROP USER {p}")


def test_a_row_that_the_table_drops_is_an_error(store, p):
    evtoutbox("migrate", "--store", url_of(store), "--table", p)
    sql(store, f"CREATE UNIQUE INDEX added ON {p} (topic)")
    with connect(store) as connection, pytest.raises(SetupError, match="dropped a message"):
        Outbox(p).enqueue(connection, Message("t", b""), Message("t", b""))


def test_a_concurrent_copy_waits_for_the_first(store, p):
    client = Client("pymysql", url_of(store))
    with ThreadPoolExecutor() as threads, client.transaction() as second:
        with client.transaction() as first:
            first.mark_seen(p)
            call = threads.submit(second.mark_seen, p)
            id = second.raw.thread_id()
            waiting = f"SELECT 1 FROM information_schema.processlist WHERE id = {id} AND info LIKE '%INSERT%'"
            eventually(lambda: sql(store, waiting))
        assert call.result() is True
