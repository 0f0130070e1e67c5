from .._errors import SetupError
from .._steps import Store
from .mysql import MySQL
from .postgres import Postgres
from .sqlite import SQLite


def store_for(dialect: str, table: str, schema: str | None) -> Store:
    """Pick the store by the name that SQLAlchemy or Django gives the database."""
    match dialect:
        case "postgresql":
            return Postgres(table, schema)
        case "mysql" | "mariadb":
            return MySQL(table, schema)
        case "sqlite":
            return SQLite(table, schema)
    raise SetupError(f"the database is {dialect}; an outbox needs PostgreSQL, MySQL, MariaDB or SQLite")
