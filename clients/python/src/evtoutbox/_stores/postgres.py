import json
from collections.abc import Iterable
from datetime import timedelta

from .._errors import IDConflictError, SetupError
from .._message import CancelOutcome, Identities, Receipt, StoredMessage, deduplicate
from .._steps import SEEN_TOPIC, Steps
from .sql import ARG, COLUMNS, SQLStore, check_length, from_hex, headers_json, identities, quote, to_base64

# The encoding in which text is stored as its UTF-8 bytes, so that a database in LATIN1 holds any message.
_ENCODING = "(CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END)"
_TEXT_ARG = f"{ARG}::text"
_MAX_ROUNDS = 5


def _decoded(base64: str) -> str:
    return f"convert_from(decode({base64}, 'base64'), {_ENCODING})"


def _hex(text: str) -> str:
    return f"encode(convert_to({text}, {_ENCODING}), 'hex')"


def _values(fields: list[str]) -> str:
    """Convert the seven texts of `_fields` to `COLUMNS`."""
    id, topic, key, payload, headers, priority, deliver_after = fields
    return (
        f"{_decoded(id)}, {_decoded(topic)}, {_decoded(key)}, decode({payload}, 'base64'), "
        f"{_decoded(headers)}::jsonb, {priority}::smallint, {deliver_after}::timestamptz"
    )


def _fields(message: StoredMessage) -> list[str | None]:
    encoded = (message.id, message.topic, message.key, message.payload, headers_json(message))
    when = message.deliver_after
    return [*map(to_base64, encoded), str(message.priority), when.isoformat() if when else None]


def _id_list(ids: Iterable[str]) -> str:
    return ",".join(to_base64(id) or "" for id in ids)


_ONE = _values([_TEXT_ARG] * 7)
_EACH = _values([f"fields[{number}]" for number in range(1, 8)])
_IDENTITY = ", ".join(map(_hex, ("id", "topic", "ordering_key")))
_GIVEN_IDS = f"unnest(string_to_array({_TEXT_ARG}, ',')) AS given"
_HAS_ID = f"id = ANY (ARRAY(SELECT {_decoded('given')} FROM {_GIVEN_IDS}))"


class Postgres(SQLStore):
    def __init__(self, table: str, schema: str | None) -> None:
        # PostgreSQL cuts a long name short without complaint.
        check_length("table", table, 48)
        check_length("schema", schema, 63)
        prefix = f"{quote(schema)}." if schema else ""
        self.table = prefix + quote(table)
        self._cancel_function = prefix + quote(f"{table}_cancel")

    def is_missing(self, error: BaseException) -> bool:
        return getattr(error, "sqlstate", None) in ("42P01", "42883", "3F000")  # Table, function, schema.

    def enqueue(self, messages: list[StoredMessage], chosen_ids: list[str]) -> Steps[list[Receipt]]:
        unplaced, receipts = deduplicate(messages, {})
        if len(messages) == 1 and not chosen_ids:
            yield from self.execute(self._insert_one(), *_fields(messages[0]))
            return receipts
        added: Identities = {}
        stored: Identities = {}
        # A message that was neither inserted nor found collided with a row that has since been published
        # and deleted. Its ID is free now, so insert it again.
        for _ in range(_MAX_ROUNDS):
            added |= yield from self._insert(unplaced)
            if unplaced := [m for m in unplaced if m.id not in added]:
                find = f"SELECT {_IDENTITY} FROM {self.table} WHERE {_HAS_ID}"
                stored |= identities((yield from self.fetch(find, _id_list(m.id for m in unplaced))))
                try:
                    _, receipts = deduplicate(messages, stored)
                except IDConflictError:
                    if added:  # The conflicting message committed while the insert ran.
                        yield from self.execute(f"DELETE FROM {self.table} WHERE {_HAS_ID}", _id_list(added))
                    raise
            if not (unplaced := [m for m in unplaced if m.id not in stored]):
                return receipts
        raise SetupError(
            f"the ID {unplaced[0].id!r} is taken by a row that this transaction cannot see; "
            f"check row-level security on {self.table}"
        )

    def _insert_one(self) -> str:
        return f"INSERT INTO {self.table} ({COLUMNS}) VALUES ({_ONE})"

    def _insert(self, messages: list[StoredMessage]) -> Steps[Identities]:
        """Skip duplicates, since an error would abort the transaction. If an ID conflicts, insert nothing."""
        unless_stored = f"ON CONFLICT (id) DO NOTHING RETURNING {_IDENTITY}"
        if len(messages) == 1:
            return identities(
                (yield from self.fetch(f"{self._insert_one()} {unless_stored}", *_fields(messages[0])))
            )
        # One argument holds any number of messages, where a statement takes only 32,767 arguments.
        sql = f"""
WITH evtoutbox_given ({COLUMNS}, place) AS (
    SELECT {_EACH}, place
    FROM json_array_elements_text({_TEXT_ARG}::json) WITH ORDINALITY AS given (line, place),
         string_to_array(line, ',', '-') AS fields
)
INSERT INTO {self.table} ({COLUMNS})
SELECT {COLUMNS} FROM evtoutbox_given
WHERE NOT EXISTS (
    SELECT FROM evtoutbox_given AS given
    WHERE (SELECT (topic, coalesce(ordering_key, '')) <> (given.topic, coalesce(given.ordering_key, ''))
           FROM {self.table} AS stored WHERE stored.id = given.id)
)
ORDER BY place
{unless_stored}"""
        lines = [",".join("-" if field is None else field for field in _fields(m)) for m in messages]
        return identities((yield from self.fetch(sql, json.dumps(lines))))

    def cancel(self, ids: list[str]) -> Steps[dict[str, CancelOutcome]]:
        outcome = _hex(f"{self._cancel_function}({_decoded('given')})")
        sql = f"SELECT encode(decode(given, 'base64'), 'hex'), {outcome} FROM {_GIVEN_IDS}"
        rows = yield from self.fetch(sql, _id_list(ids))
        return {from_hex(row[0]): CancelOutcome(from_hex(row[1])) for row in rows}

    def mark_seen(self, id: str, retention: timedelta, purge: bool) -> Steps[bool]:
        sql = f"""
INSERT INTO {self.table} (id, topic, payload, state, created_at, published_at, expires_at)
VALUES ({_decoded(_TEXT_ARG)}, '{SEEN_TOPIC}', '', 'published', statement_timestamp(), statement_timestamp(),
        statement_timestamp() + {_TEXT_ARG}::bigint * interval '1 microsecond')
ON CONFLICT (id) DO NOTHING RETURNING ''"""
        return not (yield from self.fetch(sql, to_base64(id), str(retention // timedelta(microseconds=1))))
