"""`hintrl sql`."""

from typing import Annotated

from typer import Argument, Option

from hintrl.cli.tables import Format, print_rows


def sql(
    statement: Annotated[str, Argument(metavar="QUERY")],
    db: Annotated[str, Option(metavar="URL_OR_RUN_FOLDER", help="A run's folder, or a database URL.")],
    fmt: Annotated[Format, Option("--format", help="`json` is one array of objects.")] = "table",
) -> None:
    """Query the audit. The query cannot write."""
    from hintrl.audit.query import locate, query, refuse_newer

    refuse_newer(url := locate(db))
    print_rows(*query(url, statement), fmt)
