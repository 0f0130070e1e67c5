import sqlite3
import sys
from contextlib import closing

import pytest

from drivers import sqlite_path
from evtoutbox import Message, NoTransactionError
from evtoutbox.sqlite3 import Inbox, Outbox
from servers import assert_intact, exercise, stored, url_of


def connect(**options):
    return closing(sqlite3.connect(sqlite_path(url_of("sqlite")), **options))


def test_factories_and_a_temporary_table_change_nothing(p):
    with connect(detect_types=sqlite3.PARSE_DECLTYPES | sqlite3.PARSE_COLNAMES) as connection, connection:
        connection.row_factory, connection.text_factory = lambda cursor, row: {"row": row}, bytes
        connection.execute("CREATE TEMP TABLE outbox (id)")
        exercise(Outbox(), Inbox(), connection, p)
    assert_intact(url_of("sqlite"), p)


def test_refuses_a_transaction_that_sqlite_has_rolled_back(p):
    with connect(isolation_level=None) as connection:
        connection.execute("CREATE TEMP TABLE strict (n NOT NULL ON CONFLICT ROLLBACK)")
        connection.execute("BEGIN")
        Outbox().enqueue(connection, Message("t", b"", id=p + "a"))
        with pytest.raises(sqlite3.IntegrityError):
            connection.execute("INSERT INTO strict VALUES (NULL)")
        with pytest.raises(NoTransactionError):
            Outbox().enqueue(connection, Message("t", b"", id=p + "b"))
    assert stored("sqlite", p) == []


def test_a_duplicate_gives_its_commit_something_to_flush(p):
    with connect() as connection, connect() as observer:
        versions = set()
        for _ in range(2):
            with connection:
                Outbox().enqueue(connection, Message("t", b"", id=p))
            versions.add(observer.execute("PRAGMA data_version").fetchone())
    assert len(versions) == 2


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12")
def test_the_autocommit_attribute(p):
    with connect(autocommit=True) as connection, pytest.raises(NoTransactionError):
        Outbox().enqueue(connection, Message("t", b"", id=p + "alone"))
    with connect(autocommit=False, isolation_level=None) as connection, connection:
        Outbox().enqueue(connection, Message("t", b"", id=p + "kept"))
    assert stored("sqlite", p) == ["kept"]
