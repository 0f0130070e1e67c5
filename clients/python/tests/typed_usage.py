"""For mypy alone: what users pass must fit, and each ignored line must not."""

import sqlite3
from typing import Any

import asyncpg
import psycopg
from django.db import connection, connections
from sqlalchemy import Engine
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

import evtoutbox.asyncpg
import evtoutbox.django
import evtoutbox.psycopg
import evtoutbox.sqlalchemy
from evtoutbox import Message, Outbox
from evtoutbox.testing import FakeOutbox

message = Message("orders.placed", {"id": 42}, key="order-42")

outboxes: list[Outbox[Session]] = [evtoutbox.sqlalchemy.Outbox(), FakeOutbox(max_message_bytes=1)]


def right(pg: psycopg.Connection[dict[str, Any]]) -> None:
    evtoutbox.psycopg.Outbox().enqueue(pg, message)
    evtoutbox.django.Outbox().enqueue(connection, message)
    evtoutbox.django.Inbox().mark_seen(connections["other"], "id")


async def right_async(pool: "asyncpg.Pool[asyncpg.Record]", session: AsyncSession) -> None:
    async with pool.acquire() as pooled:
        await evtoutbox.asyncpg.AsyncOutbox().enqueue(pooled, message)
    await evtoutbox.sqlalchemy.AsyncOutbox().cancel(session, "id")


def wrong(engine: Engine, lite: sqlite3.Connection) -> None:
    evtoutbox.sqlalchemy.Outbox().enqueue(engine, message)  # type: ignore[arg-type]
    evtoutbox.psycopg.Outbox().enqueue(lite, message)  # type: ignore[arg-type]
