import shutil
from contextlib import closing

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl_services.common.database import Database, parse_url, sqlite_url
from tests.support import history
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
    totals = f"SELECT {', '.join(tables.group_totals.c.keys()[:-1])} FROM group_totals ORDER BY group_id"
    assert select(database_url, totals) == select(today, totals)
