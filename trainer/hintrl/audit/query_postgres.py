"""Runs a user's SQL on PostgreSQL, with no way to write.

A read-only transaction protects only the tables: it lets COPY write files, and functions end other sessions. So the
statement must also be a query that calls no function with side effects, and a superuser runs it as a mere reader.
"""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any

import psycopg
import sqlalchemy as sa

from hintrl_client import HintrlError, InputError
from hintrl_services.common.postgres import HungError, PostgresServer
from hintrl_services.common.urls import failure_cause, postgres_name

_READ_ONLY = "hintrl sql only reads, one statement at a time"
_QUERIES = ("select", "with", "values", "table", "show", "explain")

# PostgreSQL marks every function with side effects as volatile. It marks these too, for their changing results.
_HARMLESS = """random random_normal gen_random_uuid clock_timestamp timeofday pg_sleep pg_sleep_for pg_database_size
    pg_relation_size pg_table_size pg_indexes_size pg_total_relation_size system bernoulli""".split()
# An extension's function in C, such as crosstab, may run SQL from a string although it is marked as stable.
_FIND_SIDE_EFFECTS = """
    SELECT proname FROM pg_proc JOIN pg_language ON pg_language.oid = prolang
    WHERE proname = ANY(%s::name[]) AND (provolatile = 'v' OR (provolatile = 's' AND lanname = 'c'))
    AND NOT (proname = ANY(%s::name[]) AND pronamespace = 'pg_catalog'::regnamespace)"""
# The search path is fixed first, since "$user" in it would follow the role.
_PREPARE_SESSION = """
    SET LOCAL standard_conforming_strings = on;
    SELECT set_config('search_path', string_agg(quote_ident(name), ','), true) FROM unnest(current_schemas(false)) name;
    SELECT set_config('role', rolname, true) FROM pg_roles
    WHERE rolname = 'pg_read_all_data' AND current_setting('is_superuser') = 'on'"""

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_ESCAPED_TEXT = r"'(?:[^'\\]|\\.|'')*+'"
_TOKEN = re.compile(
    rf"""(?P<space>[ \t\n\r\f\v]+|--[^\n\r]*)
    | [Ee]{_ESCAPED_TEXT}(?:(?:[ \t\n\r\f\v]|--[^\n\r]*+)*+{_ESCAPED_TEXT})*+  # the next line may continue it
    | '[^']*'
    | (?P<tag>\$(?:[{_LETTER}][{_LETTER}0-9]*)?\$).*?(?P=tag)
    | (?:[Uu]&)?"(?:[^"]|"")*+"
    | [0-9]+\.?[0-9]*(?:[Ee][+-]?[0-9]+)?
    | [{_LETTER}][{_LETTER}0-9$]*
    | /\* | .""",
    re.VERBOSE | re.DOTALL,
)


def fetch(url: sa.URL, statement: str) -> tuple[list[str], list[tuple[Any, ...]]]:
    """Returns the columns and all rows. On Ctrl-C psycopg cancels the statement on the server."""
    tokens = list(_tokens(statement))
    _refuse_other_statements([token.lower() for token in tokens if token != "("])
    with closing(_connect(url)) as connection:  # and never committed
        connection.read_only = True
        try:
            connection.execute(_PREPARE_SESSION)
            if found := connection.execute(_FIND_SIDE_EFFECTS, [_called_names(tokens), _HARMLESS]).fetchone():
                raise InputError(f"{_READ_ONLY}, and the function {found[0]} may have side effects")
            # A prepared statement is a single one, so it cannot commit and go on in a new transaction.
            cursor = connection.execute(statement.encode(), prepare=True)
            return [column.name for column in cursor.description or ()], cursor.fetchall()
        except HungError as error:
            raise HintrlError(f"cannot use the database {postgres_name(url)}: {error}") from error
        except psycopg.errors.ReadOnlySqlTransaction as error:
            raise InputError(_READ_ONLY) from error
        except psycopg.Error as error:
            raise InputError(f"the query failed: {error.diag.message_primary or error}") from error


def _connect(url: sa.URL) -> psycopg.Connection[Any]:
    _, options = sa.create_engine(url).dialect.create_connect_args(url)  # libpq quotes a URL that it cannot read
    try:
        return PostgresServer(postgres_name(url)).connect(**{**options, "client_encoding": "utf8"})
    except psycopg.Error as error:
        raise HintrlError(f"cannot use the database {postgres_name(url)}: {failure_cause(error, url)}") from None


def _tokens(statement: str) -> Iterator[str]:
    """Splits a statement as PostgreSQL does, and leaves out space and comments."""
    position = 0
    while token := _TOKEN.match(statement, position):
        position = token.end()
        if token[0] == "/*":
            position = _comment_end(statement, position)
        elif not token["space"]:
            yield token[0]


def _comment_end(statement: str, start: int) -> int:
    depth = 1  # comments nest
    for mark in re.compile(r"/\*|\*/").finditer(statement, start):
        if (depth := depth + (1 if mark[0] == "/*" else -1)) == 0:
            return mark.end()
    return len(statement)


def _refuse_other_statements(words: list[str]) -> None:
    if not words or words[0] not in _QUERIES:
        raise InputError(f"{_READ_ONLY}: it must begin with one of {', '.join(_QUERIES).upper()}")
    # EXPLAIN ANALYZE creates a table even in a read-only transaction.
    if words[0] == "explain" and {"create", "into"} & set(words):
        raise InputError(_READ_ONLY)
    if any(word.startswith('u&"') for word in words):
        raise InputError('hintrl sql takes no names with U&"" escapes: write the characters themselves')


def _called_names(tokens: list[str]) -> list[str]:
    """Returns the names that may be functions: `f(x)` can also be written `x.f`."""
    called = [name for name, after in pairwise(tokens) if after == "("]
    called += [name for before, name in pairwise(tokens) if before == "."]
    # PostgreSQL puts only ASCII letters in lower case.
    return [name[1:-1].replace('""', '"') if name[0] == '"' else name.encode().lower().decode() for name in called]
