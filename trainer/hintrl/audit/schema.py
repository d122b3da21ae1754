"""Lists a database's tables, views and columns, each with its meaning from meanings.toml."""

import tempfile
import tomllib
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl_services.common.database import Database, sqlite_url

_ABANDONED = "abandoned_"


class SchemaRow(NamedTuple):
    table: str
    column: str
    """Empty in the row about the table itself."""
    type: str
    meaning: str
    """Empty for what hintrl did not make."""


def describe(url: sa.URL) -> list[SchemaRow]:
    """Returns the rows of what the database has, in the order of meanings.toml."""
    meanings = tomllib.loads(Path(__file__).with_name("meanings.toml").read_text())
    for name in (table.name for table in tables.abandoned):
        about = f"the rows of {name} whose steps a resume took again"
        meanings[_ABANDONED + name] = meanings[name] | {"about": about, "group_id": "abandoned_rollout_groups.id"}
    places, rows = {name: place for place, name in enumerate(meanings)}, []
    with closing(Database(url)) as database, database.transaction() as connection:
        inspector = sa.inspect(connection)
        names = [*inspector.get_table_names(), *inspector.get_view_names()]
        for name in sorted(names, key=lambda name: places.get(name, len(places))):
            known = meanings["any"] | meanings[name] if name in meanings else {}
            rows.append(SchemaRow(name, "", "", known.get("about", "")))
            for column in inspector.get_columns(name):
                kind = str(column["type"]).lower().removeprefix("null")  # SQLite knows none for a view's expression
                rows.append(SchemaRow(name, column["name"], kind, known.get(column["name"], "")))
    return rows


def describe_new_audit() -> list[SchemaRow]:
    with tempfile.TemporaryDirectory() as folder:
        with closing(Database(url := sqlite_url(Path(folder, "audit.db")))) as database:
            database.migrate(tables.MIGRATIONS, tables.VERSION_TABLE)
        return describe(url)
