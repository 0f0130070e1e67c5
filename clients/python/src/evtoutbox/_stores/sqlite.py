from datetime import UTC, datetime, timedelta
from typing import Any

from .._errors import SetupError
from .._message import CancelOutcome, Identities, Receipt, StoredMessage, compact_json, deduplicate
from .._steps import SEEN_TOPIC, Steps, chunks
from .sql import ARG, COLUMNS, SQLStore, from_hex, headers_json, identities, quote

_NOW = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"
_HAS_ID = f"id IN (SELECT value FROM json_each({ARG}))"
_ROW = f"({', '.join([ARG] * 7)})"
_ROWS_PER_INSERT = 32

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def is_transactional(connection: Any) -> bool:
    """Say whether a write on a sqlite3 or aiosqlite connection would wait for a commit.

    SQLite rolls back by itself after some errors, so the connection's mode alone cannot tell.
    """
    has_legacy_control = getattr(connection, "autocommit", -1) == -1  # The only kind before Python 3.12.
    return bool(connection.in_transaction or (has_legacy_control and connection.isolation_level is not None))


class SQLite(SQLStore):
    def __init__(self, table: str, schema: str | None) -> None:
        if schema:
            raise SetupError("schema is set, but a SQLite outbox is in the connection's main database")
        # A bare name would find a temporary table first.
        self.table = f"main.{quote(table)}"
        self._format = f"main.{quote(f'{table}_format')}"
        self._by_id = f"{self.table} INDEXED BY {quote(f'{table}_id')}"

    def is_missing(self, error: BaseException) -> bool:
        return str(error).startswith("no such table")

    def enqueue(self, messages: list[StoredMessage], chosen_ids: list[str]) -> Steps[list[Receipt]]:
        stored: Identities = {}
        if chosen_ids:
            # A deferred transaction waits for the write lock only if it has not read yet.
            yield from self.execute(f"UPDATE {self._format} SET kind = kind WHERE {ARG}", 0)
            stored = yield from self._find(chosen_ids)
        fresh, receipts = deduplicate(messages, stored)
        if not fresh:
            # The original of a duplicate may not be on disk yet, and a commit that changes nothing flushes
            # nothing. This forces a flush by using up a sequence number, without adding a row.
            confirm = f"INSERT INTO {self.table} (id, topic, payload) VALUES ({ARG}, 'outbox.copy', x'')"
            yield from self.execute(f"{confirm} ON CONFLICT (id) DO NOTHING", messages[0].id)
        for some in chunks(fresh, _ROWS_PER_INSERT):
            args: list[object] = []
            for m in some:
                when = m.deliver_after and (m.deliver_after - _EPOCH) // _MILLISECOND
                args += (m.id, m.topic, m.key, m.payload, headers_json(m), m.priority, when)
            rows = ", ".join([_ROW] * len(some))
            yield from self.execute(f"INSERT INTO {self.table} ({COLUMNS}) VALUES {rows}", *args)
        return receipts

    def _find(self, ids: list[str]) -> Steps[Identities]:
        sql = f"SELECT hex(id), hex(topic), hex(ordering_key) FROM {self._by_id} WHERE {_HAS_ID}"
        return identities((yield from self.fetch(sql, compact_json(ids))))

    def cancel(self, ids: list[str]) -> Steps[dict[str, CancelOutcome]]:
        sql = f"""DELETE FROM {self._by_id}
WHERE {_HAS_ID} AND state IN ('new', 'waiting') AND started = 0 AND deliver_after > {_NOW}
RETURNING hex(id)"""
        deleted = yield from self.fetch(sql, compact_json(ids))
        outcomes = dict.fromkeys((yield from self._find(ids)), CancelOutcome.TOO_LATE)
        return outcomes | {from_hex(row[0]): CancelOutcome.CANCELLED for row in deleted}

    def mark_seen(self, id: str, retention: timedelta, purge: bool) -> Steps[bool]:
        sql = f"""INSERT INTO {self.table} (id, topic, payload, state, published_at, expires_at)
VALUES ({ARG}, '{SEEN_TOPIC}', x'', 'published', {_NOW}, {_NOW} + {ARG})
ON CONFLICT (id) DO NOTHING"""
        return (yield from self.execute(sql, id, -(-retention // _MILLISECOND))) == 0
