from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest
from psycopg.rows import dict_row

from drivers import Client, login, wait
from evtoutbox import IDConflictError, Message, NoTransactionError, SetupError
from evtoutbox.asyncpg import AsyncOutbox
from evtoutbox.psycopg import Inbox, Outbox
from servers import TEXT, TOMORROW, assert_intact, eventually, evtoutbox, exercise, sql, stored, url_of


@pytest.mark.parametrize(
    "options",
    [
        {"row_factory": dict_row, "cursor_factory": psycopg.RawCursor},
        {"cursor_factory": psycopg.ClientCursor, "options": "-c standard_conforming_strings=off"},
        {
            "client_encoding": "LATIN1",
            "options": "-c DateStyle=German -c array_nulls=off -c bytea_output=escape",
        },
        {"client_encoding": "SQL_ASCII"},
    ],
)
def test_the_connections_settings_change_nothing(options, p):
    with psycopg.connect(url_of("postgres"), **options) as connection:
        exercise(Outbox(), Inbox(), connection, p)
    assert_intact(url_of("postgres"), p)


def test_a_schema_in_a_latin1_database(p):
    sql("postgres", f"CREATE DATABASE {p} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0")
    url, schema = url_of("postgres").replace(login(url_of("postgres"))["database"], p), 'Billing-"EU"'
    try:
        with psycopg.connect(url) as connection:
            connection.execute('CREATE SCHEMA "Billing-""EU"""')
        for flags in ([], ["--inbox"]):
            evtoutbox("migrate", "--store", url, "--schema", schema, *flags)
        with psycopg.connect(url) as connection:
            exercise(Outbox(schema=schema), Inbox(schema=schema), connection, p)
        assert_intact(url, p, "--schema", schema)
    finally:
        sql("postgres", f"DROP DATABASE {p} WITH (FORCE)")


def test_a_pipeline(p):
    with psycopg.connect(url_of("postgres"), autocommit=True) as connection, connection.pipeline():
        connection.execute("SELECT 1")
        with pytest.raises(NoTransactionError):
            Outbox().enqueue(connection, Message("t", b""))
        with connection.transaction():
            connection.execute("SELECT 1")
            exercise(Outbox(), Inbox(), connection, p)
    assert stored("postgres", p) == [TEXT]


def test_asyncpg_with_a_pool_and_codecs(p):
    async def install_codecs(connection):
        for name in ("json", "jsonb", "bytea", "timestamptz"):
            await connection.set_type_codec(name, schema="pg_catalog", encoder=repr, decoder=repr)

    async def main():
        async with asyncpg.create_pool(**login(url_of("postgres")), min_size=1, init=install_codecs) as pool:
            message = Message(TEXT, TEXT, id=p + TEXT, key=TEXT, headers={"h": TEXT}, deliver_after=TOMORROW)
            with pytest.raises(NoTransactionError, match="not Pool"):
                await AsyncOutbox().enqueue(pool, message)
            async with pool.acquire() as connection, connection.transaction():
                await AsyncOutbox().enqueue(connection, message, message)

    wait(main())
    assert_intact(url_of("postgres"), p)


def test_the_documented_privileges_are_enough(p):
    with psycopg.connect(url_of("postgres")) as connection, connection.transaction(force_rollback=True):
        connection.execute(f"""
            CREATE ROLE {p};
            GRANT INSERT, SELECT (id, topic, ordering_key) ON outbox, inbox TO {p};
            GRANT EXECUTE ON FUNCTION outbox_cancel TO {p};
            SET LOCAL ROLE {p}""")
        exercise(Outbox(), Inbox(), connection, p)
        with pytest.raises(IDConflictError):
            Outbox().enqueue(connection, Message("t", b""), Message("other", b"", id=p + TEXT))


def test_a_row_that_a_policy_hides_is_no_duplicate(p):
    with psycopg.connect(url_of("postgres")) as connection, connection.transaction(force_rollback=True):
        Outbox().enqueue(connection, Message("theirs", b"", id=p))
        connection.execute(f"""
            SET CONSTRAINTS ALL IMMEDIATE;
            CREATE ROLE {p};
            GRANT INSERT, SELECT ON outbox TO {p};
            ALTER TABLE outbox ENABLE ROW LEVEL SECURITY;
            CREATE POLICY mine ON outbox USING (topic = 'mine');
            SET LOCAL ROLE {p}""")
        with pytest.raises(SetupError, match="row-level security"):
            Outbox().enqueue(connection, Message("mine", b"", id=p))


def test_a_conflict_that_commits_during_the_insert_takes_the_others_back(p):
    client = Client("psycopg", url_of("postgres"))
    with ThreadPoolExecutor() as threads, client.transaction() as second:
        blocked = f"SELECT 1 WHERE pg_blocking_pids({second.raw.info.backend_pid}) <> '{{}}'"
        with client.transaction() as first:
            first.enqueue(Message("one", b"", id=p + "b"))
            call = threads.submit(second.enqueue, *(Message("two", b"", id=p + name) for name in "abc"))
            eventually(lambda: sql("postgres", blocked))
        assert isinstance(call.exception(), IDConflictError)
        second.enqueue(Message("two", b"", id=p + "d"))
    assert stored("postgres", p) == ["b", "d"]


def test_a_copy_past_the_snapshot_gets_the_drivers_retryable_error(p):
    client = Client("psycopg", url_of("postgres"))
    with client.transaction("rollback") as old:
        old.raw.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        old.raw.execute("SELECT 1")
        with client.transaction() as tx:
            tx.enqueue(Message("t", b"", id=p))
        with pytest.raises(psycopg.errors.SerializationFailure):
            old.enqueue(Message("t", b"", id=p))


def test_a_name_that_postgres_would_cut_short_is_refused():
    with (
        psycopg.connect(url_of("postgres")) as connection,
        pytest.raises(SetupError, match="schema is 64 bytes"),
    ):
        Outbox(schema="é" * 32).enqueue(connection, Message("t", b""))
