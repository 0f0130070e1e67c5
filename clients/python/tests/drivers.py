"""One synchronous face for every driver, so that each test runs on all of them."""

import asyncio
import atexit
import importlib
import itertools
import sqlite3
from contextlib import asynccontextmanager, closing, contextmanager, nullcontext, suppress
from functools import cache
from urllib.parse import unquote, urlsplit

STORES = {
    "psycopg": ["postgres"],
    "psycopg-async": ["postgres"],
    "asyncpg": ["postgres"],
    "pymysql": ["mysql", "mariadb"],
    "sqlite3": ["sqlite"],
    "pymongo": ["mongodb"],
    "pymongo-async": ["mongodb"],
    "sqlalchemy": ["postgres", "mysql", "mariadb", "sqlite"],
    "sqlalchemy-async": ["postgres", "mysql", "sqlite"],
    "django": ["postgres", "mysql", "mariadb", "sqlite"],
}

loop = asyncio.new_event_loop()
aliases = itertools.count()


def wait(result):
    return loop.run_until_complete(result) if asyncio.iscoroutine(result) else result


def sqlite_path(url):
    return url.removeprefix("sqlite:")


def login(url):
    parts = urlsplit(url)
    return {
        "host": parts.hostname,
        "port": parts.port,
        "user": unquote(parts.username),
        "password": unquote(parts.password or ""),
        "database": parts.path[1:],
    }


# Each of these commits unless its block raises. With `begin` false, it opens no transaction.


@contextmanager
def open_psycopg(url, begin):
    import psycopg

    with psycopg.connect(url, autocommit=not begin) as connection:
        yield connection


@asynccontextmanager
async def open_psycopg_async(url, begin):
    import psycopg

    async with await psycopg.AsyncConnection.connect(url, autocommit=not begin) as connection:
        yield connection


@asynccontextmanager
async def open_asyncpg(url, begin):
    import asyncpg

    connection = await asyncpg.connect(**login(url))
    try:
        if begin:
            await connection.execute("BEGIN")
        yield connection
        if begin:
            assert await connection.execute("COMMIT") == "COMMIT"
    finally:
        await connection.close()


@contextmanager
def open_pymysql(url, begin):
    import pymysql

    with pymysql.connect(**login(url), autocommit=not begin) as connection:
        try:
            yield connection
            connection.commit()
        finally:
            connection.rollback()


@contextmanager
def open_sqlite3(url, begin):
    connection = sqlite3.connect(sqlite_path(url), timeout=60, isolation_level="" if begin else None)
    with closing(connection), connection:
        yield connection


@cache
def mongo_client(url, is_async):
    import pymongo

    client = (pymongo.AsyncMongoClient if is_async else pymongo.MongoClient)(url)
    atexit.register(lambda: wait(client.close()))
    return client


@contextmanager
def open_pymongo(url, begin):
    with mongo_client(url, False).start_session() as session:
        if begin:
            session.start_transaction()
        yield session
        if begin:
            session.commit_transaction()


@asynccontextmanager
async def open_pymongo_async(url, begin):
    async with mongo_client(url, True).start_session() as session:
        if begin:
            await session.start_transaction()
        yield session
        if begin:
            await session.commit_transaction()


@cache
def engine(url, begin=True, is_async=False):
    from sqlalchemy import URL, create_engine
    from sqlalchemy.ext.asyncio import create_async_engine
    from sqlalchemy.pool import NullPool

    if url.startswith("sqlite:"):
        address = URL.create("sqlite+aiosqlite" if is_async else "sqlite", database=sqlite_path(url))
    else:
        names = ("mysql+pymysql", "mysql+aiomysql")
        if url.startswith("postgres"):
            names = ("postgresql+psycopg", "postgresql+asyncpg")
        parts = login(url)
        address = URL.create(names[is_async], username=parts.pop("user"), **parts)
    options = {} if begin else {"isolation_level": "AUTOCOMMIT"}
    return (create_async_engine if is_async else create_engine)(address, poolclass=NullPool, **options)


@contextmanager
def open_sqlalchemy(url, begin):
    from sqlalchemy.orm import Session

    with Session(engine(url, begin)) as session, session.begin():
        yield session


@asynccontextmanager
async def open_sqlalchemy_async(url, begin):
    from sqlalchemy.ext.asyncio import AsyncSession

    async with AsyncSession(engine(url, begin, is_async=True)) as session, session.begin():
        yield session


def django_alias(url, alias):
    import django
    import pymysql
    from django.conf import settings
    from django.db import connections

    if not settings.configured:
        pymysql.install_as_MySQLdb()
        settings.configure(DEBUG=True)
        django.setup()
    if url.startswith("sqlite:"):
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": sqlite_path(url)}
    else:
        database = {name.upper(): value for name, value in login(url).items()}
        database["NAME"] = database.pop("DATABASE")
        database["ENGINE"] = "django.db.backends." + ("postgresql" if url.startswith("postgres") else "mysql")
    connections.settings[alias] = connections.configure_settings({"default": database})["default"]
    return alias


@contextmanager
def open_django(url, begin):
    from django.db import connections, transaction

    alias = django_alias(url, f"db{next(aliases)}")
    with closing(connections[alias]), transaction.atomic(using=alias) if begin else nullcontext():
        yield connections[alias]


@contextmanager
def synchronous(manager):
    entered = wait(manager.__aenter__())
    try:
        yield entered
    except BaseException as error:
        wait(manager.__aexit__(type(error), error, error.__traceback__))
        raise
    wait(manager.__aexit__(None, None, None))


class Transaction:
    def __init__(self, client, raw):
        self.client, self.raw = client, raw

    def enqueue(self, *messages):
        return wait(self.client.outbox.enqueue(self.raw, *messages))

    def cancel(self, *ids):
        return [each.outcome for each in wait(self.client.outbox.cancel(self.raw, *ids))]

    def mark_seen(self, id):
        return wait(self.client.inbox.mark_seen(self.raw, id))


class Rollback(Exception):
    pass


class Client:
    def __init__(self, driver, url, outbox="outbox", inbox="inbox", schema=None, **options):
        self.driver, self.url = driver, url
        self.is_async = "async" in driver
        module = importlib.import_module("evtoutbox." + driver.removesuffix("-async"))
        place = {"schema": schema}
        if driver.startswith("pymongo"):
            database = mongo_client(url, self.is_async).get_default_database()
            outbox, inbox, place = database[outbox], database[inbox], {}
        self.outbox = (module.AsyncOutbox if self.is_async else module.Outbox)(outbox, **place, **options)
        self.inbox = (module.AsyncInbox if self.is_async else module.Inbox)(inbox, **place)

    @contextmanager
    def transaction(self, end="commit"):
        """`end` is commit, rollback or none."""
        manager = globals()["open_" + self.driver.replace("-", "_")](self.url, end != "none")
        with suppress(Rollback), synchronous(manager) if self.is_async else manager as raw:
            yield Transaction(self, raw)
            if end == "rollback":
                raise Rollback
