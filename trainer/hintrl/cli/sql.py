"""`hintrl sql`."""

from typing import Annotated

import typer
from typer import Argument, Option

from hintrl.cli.tables import Format, print_rows


def sql(
    statement: Annotated[str | None, Argument(metavar="QUERY", help="With --schema, the name of one table.")] = None,
    db: Annotated[str | None, Option(metavar="URL_OR_RUN_FOLDER", help="A run's folder, or a database URL.")] = None,
    schema: Annotated[
        bool, Option("--schema", help="List the tables, views and columns with their meanings. It needs no --db.")
    ] = False,
    fmt: Annotated[Format, Option("--format", help="`json` is one array of objects.")] = "table",
) -> None:
    """Query the audit. The query cannot write."""
    from hintrl.audit.query import locate, query, refuse_newer

    if schema:
        return _print_schema(db, statement, fmt)
    if statement is None or db is None:
        raise typer.BadParameter("give a QUERY and --db, or --schema")
    refuse_newer(url := locate(db))
    return print_rows(*query(url, statement), fmt)


def _print_schema(db: str | None, table: str | None, fmt: Format) -> None:
    from hintrl.audit.query import locate, refuse_newer
    from hintrl.audit.schema import SchemaRow, describe, describe_new_audit
    from hintrl_client import InputError

    if db:
        refuse_newer(locate(db))
    rows = describe(locate(db)) if db else describe_new_audit()
    if table:
        names = [row.table for row in rows if not row.column]
        if table.lower() not in names:
            raise InputError(f"there is no table {table!r:.60}. There are {', '.join(names)}.")
        rows = [row for row in rows if row.table == table.lower()]
    if fmt == "table":
        rows = [row._replace(table="") if row.column else row for row in rows]
    print_rows(SchemaRow._fields, rows, fmt)
