import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.seal import breaches, seal
from hintrl.reports.catalogue import Catalogue
from hintrl.reports.stored import read_step
from hintrl_services.common.database import Database, sqlite_url
from hintrl_services.common.urls import parse_database_url
from tests.support import history
from tests.support.groups import make_group
from tests.support.processes import hintrl, succeeded
from tests.support.runs import select


def copy_into_earlier_schema(source, url, revisions, folder):
    """Returns a query for each table of that schema, and what they give."""
    folder.mkdir()
    for file in sorted(tables.MIGRATIONS.glob("0*.py"))[:revisions]:
        shutil.copy(file, folder)
    earlier = sa.MetaData()
    with closing(Database(parse_database_url(url))) as old, closing(Database(sqlite_url(source))) as new:
        old.migrate(folder, tables.VERSION_TABLE)
        with old.transaction() as target, new.transaction() as origin:
            earlier.reflect(target, only=lambda name, _: name != tables.VERSION_TABLE)
            for table in earlier.sorted_tables:
                columns = [column.name for column in table.c if not column.computed]
                if rows := origin.execute(sa.select(*tables.metadata.tables[table.name].c[*columns])).mappings().all():
                    target.execute(table.insert(), list(map(dict, rows)))
    queries = [f"SELECT {', '.join(table.c.keys())} FROM {table.name}" for table in earlier.sorted_tables]
    return queries, [select(url, query) for query in queries]


@pytest.mark.parametrize("revisions", [3, 4])
def test_a_released_runs_seals_hold_after_the_upgrade_and_new_rows_join_its_own(revisions, tmp_path, database_url):
    released = shutil.copy(Path(__file__).parents[2] / "released/356b4ef/full/audit.db", tmp_path / "released.db")
    queries, before = copy_into_earlier_schema(released, database_url, revisions, tmp_path / "migrations")
    assert "seals" not in succeeded(hintrl("runs", "verify", "--db", database_url)).stderr
    assert [select(database_url, query) for query in queries] == before
    assert select(database_url, "SELECT DISTINCT bonus, feedback FROM rollouts WHERE bonuses IS NULL") == [(0, None)]

    history.execute(database_url, "UPDATE rollouts SET feedback = 'Added.' WHERE id = 1")
    assert "was altered" in hintrl("runs", "verify", "--db", database_url).stdout

    rows = history.program_step()
    with (
        closing(Database(parse_database_url(database_url))) as database,
        closing(Catalogue([database_url])) as catalogue,
    ):
        if "postgres" in database_url:  # the copied rows brought their own ids
            names = ("runs", "rollout_groups", "rollouts")
            history.execute(database_url, *(f"SELECT setval('{name}_id_seq', 10000)" for name in names))
        with history.recording(database, "new") as audit:
            audit.record_step(rows)
            stored = read_step(catalogue.find("new"), 1)
            assert (stored.groups, stored.details) == (rows.groups, rows.details)
            assert breaches(seal(rows), stored) == {}
            audit.rewind(0)
    kept = "SELECT feedback, bonuses ->> 'short', bonus FROM abandoned_rollouts ORDER BY sample"
    assert [(text, float(value), bonus) for text, value, bonus in select(database_url, kept)] == [
        (None, 0.5, 0.125),
        (history.FEEDBACK, -0.25, -0.0625),
    ]


def test_a_database_of_the_first_schema_upgrades_with_nothing_lost(tmp_path, database_url):
    today = history.write(f"sqlite:///{tmp_path}/today.db")
    queries, before = copy_into_earlier_schema(tmp_path / "today.db", database_url, 1, tmp_path / "migrations")

    assert "before there were seals" in succeeded(hintrl("runs", "verify", "--db", database_url)).stderr
    assert [select(database_url, query) for query in queries] == before
    assert sum(map(len, before)) > 100
    exact = [name for name in tables.group_totals.c.keys() if name != "surprisal"]  # noqa: SIM118
    totals = f"SELECT {', '.join(exact)} FROM group_totals ORDER BY group_id"
    assert select(database_url, totals) == select(today, totals)


def test_a_retry_is_a_later_stage_or_a_first_one_that_starts_with_a_hint(database_url):
    history.write(database_url)
    history.execute(database_url, "UPDATE group_totals SET guidance = 'hint' WHERE step = 1 AND slot = 0")
    history.execute(database_url, "UPDATE group_totals SET guidance = 'prefix' WHERE step = 2")
    found = select(database_url, "SELECT DISTINCT stage, guidance, retry FROM group_totals")
    retries = {(1, "hint"), (2, "hint"), (2, "prefix")}
    assert {(stage, guidance) for stage, guidance, retry in found if retry} == retries
    assert {(stage, guidance) for stage, guidance, retry in found if not retry} == {(1, "none"), (1, "prefix")}
    group = make_group(0, [0, 1])
    assert all(replace(group, stage=stage, guidance=guidance).retry == retry for stage, guidance, retry in found)
