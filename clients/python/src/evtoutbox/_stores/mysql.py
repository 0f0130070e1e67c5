import secrets
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta

from .._errors import IDConflictError, SetupError
from .._message import CancelOutcome, Identities, Receipt, StoredMessage, deduplicate
from .._steps import SEEN_TOPIC, Steps, chunks
from .sql import (
    ARG,
    COLUMNS,
    Rows,
    SQLStore,
    check_length,
    driver_error,
    from_hex,
    headers_json,
    identities,
    quote,
    to_base64,
)

_DECODED = f"FROM_BASE64({ARG})"
_NOW = "UTC_TIMESTAMP(6)"

_LIST_SIZE = 500  # From 1,000 values, MariaDB makes a join of a list.
_STATEMENT_BYTES = 256 << 10  # Even encoded, this fits the smallest packets in use.
_PURGE_SIZE = 256

_DUPLICATE_KEY = (1062,)
_DENIED = (1142, 1143)
_NO_SUCH_TABLE = (1146,)


def _has_code(error: BaseException, codes: tuple[int, ...]) -> bool:
    args = driver_error(error).args
    return bool(args) and args[0] in codes


def _has_id(ids: Collection[str]) -> str:
    return f"id IN ({', '.join([_DECODED] * len(ids))})"


def _new_revision() -> int:
    """A random first revision tells the rows of one statement from those that were there."""
    return 1 + secrets.randbits(62)


def _batches(messages: list[StoredMessage]) -> Iterator[list[StoredMessage]]:
    batch: list[StoredMessage] = []
    size = 0
    for message in messages:
        if batch and (len(batch) == _LIST_SIZE or size + message.size > _STATEMENT_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(message)
        size += message.size
    yield batch


class MySQL(SQLStore):
    def __init__(self, table: str, schema: str | None) -> None:
        for option, name, limit in (("table", table, 48), ("schema", schema or "", 64)):
            check_length(option, name, limit)
            # In some character sets, another byte can swallow the closing quote.
            if not name.isascii() or name.endswith(" "):
                raise SetupError(f"{option} is {name!r}; on MySQL use ASCII, with no space at the end")
        self.table = (f"{quote(schema, '`')}." if schema else "") + quote(table, "`")
        # The statistics are often an empty table's, and a scan would lock other producers' rows.
        self._by_id = f"{self.table} FORCE INDEX (PRIMARY)"

    def is_missing(self, error: BaseException) -> bool:
        return _has_code(error, _NO_SUCH_TABLE)

    def enqueue(self, messages: list[StoredMessage], chosen_ids: list[str]) -> Steps[list[Receipt]]:
        fresh, _ = deduplicate(messages, {})
        stored: Identities = {}
        for batch in _batches(fresh):
            stored |= yield from self._insert(batch)
        if stored:
            yield from self._commit_durably(timedelta(0))
        try:
            return deduplicate(messages, stored)[1]
        except IDConflictError:
            yield from self._delete([m.id for m in fresh if m.id not in stored])
            raise

    def _insert(self, messages: list[StoredMessage]) -> Steps[Identities]:
        """Return the duplicates. It ignores them, since undoing a statement would leave gap locks."""
        revision = _new_revision()
        tuples = []
        args: list[object] = []
        for m in messages:
            payload = _DECODED if m.payload else "x''"  # MariaDB can read an empty string as NULL.
            texts = f"{_DECODED}, {_DECODED}, {_DECODED}, {payload}, {_DECODED}"
            tuples.append(f"({texts}, {m.priority}, {ARG}, {revision})")
            args += map(
                to_base64, (m.id, m.topic, m.key, *([m.payload] if m.payload else []), headers_json(m))
            )
            args.append(m.deliver_after and m.deliver_after.replace(tzinfo=None).isoformat(" "))
        insert = f"INSERT IGNORE INTO {self.table} ({COLUMNS}, revision) VALUES {', '.join(tuples)}"
        if (yield from self.execute(insert, *args)) == len(messages):
            return {}
        # Only a locking read sees past the snapshot. The insert has locked these rows already.
        columns = "HEX(id), HEX(topic), HEX(ordering_key), revision"
        rows = yield from self._select(columns, [m.id for m in messages], "LOCK IN SHARE MODE")
        if len(rows) < len(messages):
            raise SetupError(
                f"{self.table} dropped a message; remove the index, check or trigger that was added to it"
            )
        return identities(row for row in rows if int(row[3]) != revision)

    def cancel(self, ids: list[str]) -> Steps[dict[str, CancelOutcome]]:
        outcomes: dict[str, CancelOutcome] = {}
        for some in chunks(ids, _LIST_SIZE):
            outcomes |= yield from self._cancel(some)
        return outcomes

    def _cancel(self, ids: Sequence[str]) -> Steps[dict[str, CancelOutcome]]:
        # Read first, so as not to lock a message that is too late, and hold up its key.
        columns = f"HEX(id), (started = 0 AND deliver_after > {_NOW}) IS TRUE, revision"
        in_time = {from_hex(row[0]): int(row[1]) for row in (yield from self._select(columns, ids))}
        outcomes = {id: CancelOutcome.TOO_LATE for id in in_time if not in_time[id]}
        # An ID that the snapshot lacks may have committed since. To lock a missing row would lock
        # the gap, and block producers, so a placeholder first makes sure that there is a row.
        placeholder = _new_revision()
        if unseen := [id for id in ids if id not in in_time]:
            tuples = ", ".join([f"({_DECODED}, 'outbox.cancel', x'', {placeholder})"] * len(unseen))
            insert = f"INSERT IGNORE INTO {self.table} (id, topic, payload, revision) VALUES {tuples}"
            yield from self.execute(insert, *map(to_base64, unseen))
        doomed = []
        for row in (yield from self._select(columns, [id for id in ids if id not in outcomes], "FOR UPDATE")):
            id = from_hex(row[0])
            if int(row[2]) != placeholder:
                outcomes[id] = CancelOutcome.CANCELLED if int(row[1]) else CancelOutcome.TOO_LATE
            if outcomes.get(id) != CancelOutcome.TOO_LATE:
                doomed.append(id)
        yield from self._delete(doomed)
        return outcomes

    def mark_seen(self, id: str, retention: timedelta, purge: bool) -> Steps[bool]:
        try:
            yield from self._insert_seen(id, retention)
        except Exception as error:
            if not _has_code(error, _DUPLICATE_KEY):
                raise
            yield from self._commit_durably(retention)  # That expiry is past any gap that a purge locks.
            return True
        if purge:
            yield from self._if_permitted(self._purge())
        return False

    def _insert_seen(self, id: str, retention: timedelta) -> Steps[int]:
        expiry = f"{_NOW} + INTERVAL {retention // timedelta(microseconds=1)} MICROSECOND"
        sql = f"""
INSERT INTO {self.table} (id, topic, payload, published_at, expires_at)
VALUES ({_DECODED}, '{SEEN_TOPIC}', x'', {_NOW}, {expiry})"""
        return self.execute(sql, to_base64(id))

    def _purge(self) -> Steps[None]:
        # A plain read would start the caller's snapshot before the caller takes its own locks. This locking
        # read stops at the ID that was just marked, at the latest, so it locks no gap in which new IDs go.
        sql = f"""
SELECT HEX(id) FROM {self.table} FORCE INDEX (lanes)
WHERE lane = 6 AND shelf = x'' AND turn <= TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {_NOW})
ORDER BY turn LIMIT {ARG} FOR UPDATE SKIP LOCKED"""
        yield from self._delete([from_hex(row[0]) for row in (yield from self.fetch(sql, _PURGE_SIZE))])

    def _commit_durably(self, retention: timedelta) -> Steps[None]:
        """Write a row and delete it, since a commit that wrote nothing does not wait for a replica."""
        id = f"outbox.sync-{secrets.token_hex(16)}"
        yield from self._insert_seen(id, retention)
        yield from self._if_permitted(self._delete([id]))  # Otherwise the row expires, and is purged.

    def _if_permitted(self, steps: Steps[None]) -> Steps[None]:
        try:
            yield from steps
        except Exception as error:
            if not _has_code(error, _DENIED):
                raise

    def _select(self, columns: str, ids: Sequence[str], locking: str = "") -> Steps[Rows]:
        if not ids:
            return []
        # The limit overrides the session's sql_select_limit.
        sql = f"SELECT {columns} FROM {self._by_id} WHERE {_has_id(ids)} LIMIT {_LIST_SIZE} {locking}"
        return (yield from self.fetch(sql, *map(to_base64, ids)))

    def _delete(self, ids: Sequence[str]) -> Steps[None]:
        for some in chunks(ids, _LIST_SIZE):
            sql = (
                "/*M! SET STATEMENT sql_safe_updates = 0 FOR */ "
                f"DELETE {self.table} FROM {self._by_id} WHERE revision IS NOT NULL AND {_has_id(some)}"
            )
            yield from self.execute(sql, *map(to_base64, some))
