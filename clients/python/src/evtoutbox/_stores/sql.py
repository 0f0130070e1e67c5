from abc import ABC, abstractmethod
from base64 import b64encode
from binascii import unhexlify
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

from .._errors import SetupError
from .._message import Identities, StoredMessage, compact_json
from .._steps import Steps

ARG = "\0"
"""Stands for an argument in a statement. No table's name can contain it."""

COLUMNS = "id, topic, ordering_key, payload, headers, priority, deliver_after"

Rows = Sequence[Sequence[Any]]
Placeholder = Literal["%s", "?", "$1"]


class Statement(NamedTuple):
    """A request whose reply is its rows if it `fetches`, and otherwise how many rows it changed."""

    sql: str
    args: tuple[Any, ...]
    fetches: bool

    def text(self, placeholder: Placeholder) -> str:
        if placeholder == "$1":
            first, *rest = self.sql.split(ARG)
            return first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))
        return (self.sql.replace("%", "%%") if placeholder == "%s" else self.sql).replace(ARG, placeholder)

    def run(self, cursor: Any, placeholder: Placeholder) -> object:
        """Answer the request on a DB-API cursor."""
        cursor.execute(self.text(placeholder), self.args)
        return cursor.fetchall() if self.fetches else cursor.rowcount


class SQLStore(ABC):
    table: str
    """The quoted name."""

    @abstractmethod
    def is_missing(self, error: BaseException) -> bool:
        """Say whether a driver's error means that the table has not been migrated."""

    def fetch(self, sql: str, *args: object) -> Steps[Rows]:
        rows: Rows = yield from self._request(Statement(sql, args, fetches=True))
        return rows

    def execute(self, sql: str, *args: object) -> Steps[int]:
        count: int = yield from self._request(Statement(sql, args, fetches=False))
        return count

    def _request(self, statement: Statement) -> Steps[Any]:
        try:
            return (yield statement)
        except Exception as error:
            if self.is_missing(driver_error(error)):
                raise SetupError(
                    f"{self.table} is missing or has an old format; "
                    "run `evtoutbox migrate` on this database, with --inbox for an inbox"
                ) from error
            raise


def driver_error(error: BaseException) -> BaseException:
    """SQLAlchemy and Django raise errors of their own from the driver's."""
    return error.__cause__ or error


def quote(name: str, mark: str = '"') -> str:
    return mark + name.replace(mark, mark * 2) + mark


def check_length(option: str, name: str | None, limit: int) -> None:
    if name and len(name.encode()) > limit:
        raise SetupError(f"{option} is {len(name.encode())} bytes long; the limit is {limit}")


# Values go in as base64 and come out as hex. The connection is the caller's, and ASCII text is
# the one thing that none of its character sets, escaping modes or type codecs will change.


def to_base64(value: str | bytes | None) -> str | None:
    if value is None:
        return None
    return b64encode(value.encode(errors="surrogateescape") if isinstance(value, str) else value).decode()


def from_hex(cell: str | bytes | None) -> str:
    return unhexlify(cell or "").decode(errors="surrogateescape")


def identities(rows: Iterable[Sequence[Any]]) -> Identities:
    """Read rows that begin with an ID, a topic and a key."""
    return {from_hex(row[0]): (from_hex(row[1]), from_hex(row[2]) or None) for row in rows}


def headers_json(message: StoredMessage) -> str | None:
    return compact_json(message.headers) if message.headers else None
