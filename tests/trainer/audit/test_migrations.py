import shutil
from contextlib import closing
from dataclasses import replace

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl_services.common.database import Database, parse_url, sqlite_url
from tests.support import history
from tests.support.groups import make_group
from tests.support.processes import hintrl, succeeded
from tests.support.runs import select


def test_a_database_of_the_first_schema_upgrades_with_nothing_lost(tmp_path, database_url):
    (tmp_path / "first").mkdir()
    shutil.copy(tables.MIGRATIONS / "0001_rollouts.py", tmp_path / "first")
    today, first = history.write(f"sqlite:///{tmp_path}/today.db"), sa.MetaData()
    with closing(Database(parse_url(database_url))) as old, closing(Database(sqlite_url(tmp_path / "today.db"))) as new:
        old.migrate(tmp_path / "first", tables.VERSION_TABLE)
        with old.transaction() as target, new.transaction() as source:
            first.reflect(target, only=lambda name, _: name != tables.VERSION_TABLE)
            for table in first.sorted_tables:
                if (
                    rows := source.execute(sa.select(*tables.metadata.tables[table.name].c[*table.c.keys()]))
                    .mappings()
                    .all()
                ):
                    target.execute(table.insert(), list(map(dict, rows)))
    queries = [f"SELECT {', '.join(table.c.keys())} FROM {table.name}" for table in first.sorted_tables]
    before = [select(database_url, query) for query in queries]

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
