import csv
import io
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from hintrl.audit.query import locate, query
from hintrl.audit.schema import describe, describe_new_audit
from hintrl.audit.writer import RunInfo, record_run
from hintrl.cli.tables import print_rows
from hintrl_client import InputError
from hintrl_services.common.database import Database
from hintrl_services.common.urls import parse_database_url
from tests.support import history
from tests.support.processes import dead_url, hintrl, refusal, succeeded


@pytest.fixture
def audit(database_url):
    with (
        closing(Database(parse_database_url(database_url))) as db,
        record_run(db, RunInfo("key", "50%: a", "m", "m", {})),
    ):
        pass
    return database_url


def fetch(audit, statement):
    return query(locate(audit), statement).rows


def test_json_is_one_array_of_objects_with_numbers_as_numbers(audit):
    statement = "SELECT name, avg(id) AS id, id, NULL AS nothing_here FROM runs WHERE name LIKE '50%: a' GROUP BY 1, 3;"
    result = succeeded(hintrl("sql", statement, "--db", audit, "--format", "json"))
    assert json.loads(result.stdout) == [{"name": "50%: a", "id": 1, "id_2": 1, "nothing_here": None}]


def test_no_statement_can_write(audit, tmp_path):
    for statement in [
        "DELETE FROM runs",
        "UPDATE runs SET name = 'x' RETURNING id",
        "DROP TABLE metrics",
        "WITH gone AS (DELETE FROM runs RETURNING id) SELECT * FROM gone",
        "COMMIT; BEGIN READ WRITE; DELETE FROM runs; COMMIT; SELECT 1",
        "PRAGMA query_only = OFF",
        f"ATTACH '{tmp_path}/made.db' AS other",
        f"VACUUM INTO '{tmp_path}/made.db'",
    ]:
        with pytest.raises(InputError):
            fetch(audit, statement)
    assert fetch(audit, "SELECT name, (SELECT count(*) FROM metrics) FROM runs") == [("50%: a", 0)]
    assert not (tmp_path / "made.db").exists()


def test_a_reader_that_is_slow_to_take_its_rows_does_not_hold_up_a_run(tmp_path):
    history.write(url := f"sqlite:///{tmp_path}/audit.db")
    rows = iter(query(locate(url), "SELECT * FROM rollouts").rows)
    next(rows)
    with closing(sqlite3.connect(tmp_path / "audit.db", timeout=0)) as writer:
        assert writer.execute("BEGIN EXCLUSIVE").connection.in_transaction


def test_a_faulty_query_is_one_message(audit):
    assert "nowhere" in refusal(hintrl("sql", "SELECT * FROM nowhere", "--db", audit))


def test_a_missing_audit_is_named_and_not_created(tmp_path):
    assert f"no audit at {tmp_path}/audit.db" in refusal(hintrl("sql", "SELECT 1", "--db", tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_an_unreachable_database_is_named_without_its_password():
    with dead_url() as url:
        message = refusal(hintrl("sql", "SELECT 1", "--db", url.replace("http://", "postgresql://me:sesame@")), 1)
    assert "me:***@127.0.0.1" in message
    assert "sesame" not in message


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(capsys):
    print_rows(["=a"], [["=1+1"], ["@cmd"], ["-x"], ["\t=1"], [-0.35], ["-5"], ["two\nlines"]], "csv")
    cells = [cell for (cell,) in csv.reader(io.StringIO(capsys.readouterr().out))]
    assert cells == ["'=a", "'=1+1", "'@cmd", "'-x", "'\t=1", "-0.35", "-5", "two\nlines"]


def test_a_table_shows_markup_and_escape_codes_as_text(capsys):
    print_rows(["[b]"], [["[red]x[/red] :smile: \x1b[2J"]], "table")
    out = capsys.readouterr().out
    assert "[b]" in out
    assert "[red]x[/red] :smile: \\x1b[2J" in out


def test_no_rows_are_an_empty_array(capsys):
    print_rows(["a"], [], "json")
    assert json.loads(capsys.readouterr().out) == []


def test_the_schema_gives_every_table_view_and_column_a_meaning(audit):
    rows = json.loads(succeeded(hintrl("sql", "--schema", "--db", audit, "--format=json")).stdout)
    assert [row for row in rows if not row["meaning"]] == []
    listed = [(row["table"], row["column"]) for row in rows]
    assert {("hint_outcomes", "rescues"), ("abandoned_rollouts", "resume"), ("runs", "")} <= {*listed}
    assert sorted(listed) == sorted((row.table, row.column) for row in describe_new_audit())


def test_the_schema_needs_no_database_and_knows_the_hint_store():
    assert "the response's text" in succeeded(hintrl("sql", "--schema", "ROLLOUTS")).stdout
    assert "There are runs, starts" in refusal(hintrl("sql", "--schema", "rollout"))
    assert "give a QUERY and --db" in hintrl("sql", "SELECT 1").stderr
    assert all(row.meaning for row in describe(locate(str(Path(__file__).parents[2] / "released/356b4ef/hints.db"))))
