import pytest
from sqlalchemy import event
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, scoped_session, sessionmaker

import evtoutbox.django
from drivers import django_alias, engine, wait
from evtoutbox import Message, NoTransactionError
from evtoutbox.sqlalchemy import AsyncOutbox, Inbox, Outbox
from servers import assert_intact, exercise, stored, url_of


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


def test_a_session_writes_the_business_row_before_the_message():
    statements = []
    with engine(url_of("postgres")).connect() as connection, Session(connection, autoflush=False) as session:
        Base.metadata.create_all(connection)
        event.listen(connection, "before_cursor_execute", lambda *args: statements.append(args[2].split()[2]))
        session.add(Order(id=1))
        Outbox().enqueue(session, Message("t", b""))
    assert statements == ["orders", '"outbox"']


def test_a_streaming_connection(p):
    with engine(url_of("postgres")).execution_options(stream_results=True).begin() as connection:
        exercise(Outbox(), Inbox(), connection, p)
    assert_intact(url_of("postgres"), p)


def test_a_scoped_session_and_its_savepoints(p):
    session = scoped_session(sessionmaker(engine(url_of("mysql"))))
    Outbox().enqueue(session, Message("t", b"", id=p + "kept"))
    savepoint = session.begin_nested()
    Outbox().enqueue(session, Message("t", b"", id=p + "undone"))
    savepoint.rollback()
    session.commit()
    session.remove()
    assert stored("mysql", p) == ["kept"]


def test_an_async_connection(p):
    async def main():
        async with engine(url_of("postgres"), is_async=True).begin() as connection:
            await AsyncOutbox().enqueue(connection, Message("t", b"", id=p))

    wait(main())
    assert stored("postgres", p) == [""]


@pytest.mark.parametrize("store", ["postgres", "mysql", "sqlite"])
def test_refuses_an_engine_and_a_connection_that_was_set_to_autocommit(store):
    with engine(url_of(store)).connect() as connection:
        for tx in (connection.engine, connection.execution_options(isolation_level="AUTOCOMMIT")):
            with pytest.raises(NoTransactionError):
                Outbox().enqueue(tx, Message("t", b""))


def test_djangos_default_connection_and_its_savepoints(p):
    from django.db import connection, transaction

    django_alias(url_of("postgres"), "default")
    outbox = evtoutbox.django.Outbox()
    with transaction.atomic():
        outbox.enqueue(connection, Message("t", b"", id=p + "kept"))
        with transaction.atomic():
            outbox.enqueue(connection, Message("t", b"", id=p + "undone"))
            transaction.set_rollback(True)
    with pytest.raises(NoTransactionError, match=r"atomic\(using='default'\)"):
        outbox.enqueue(connection, Message("t", b""))
    connection.close()
    assert stored("postgres", p) == ["kept"]
