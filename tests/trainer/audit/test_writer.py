import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from hintrl.audit import tables
from hintrl.audit.arrays import pack_ids, unpack_ids
from hintrl.audit.rows import StepRows
from hintrl.audit.writer import RunInfo, record_run
from hintrl_client import HintrlError, InputError
from hintrl_services.common.database import Database
from hintrl_services.common.urls import parse_database_url
from hintrl_services.hints import tables as hint_tables
from hintrl_services.hints.store import HintStore
from tests.support import history
from tests.support.groups import make_group
from tests.support.history import Spelling
from tests.support.processes import hintrl, refusal, succeeded


@pytest.fixture
def database(database_url):
    with closing(Database(parse_database_url(database_url))) as opened:
        yield opened


def run(database):
    return record_run(database, RunInfo(uuid.uuid4().hex, "a", "hint", "m", {"seed": 3}))


def rows(database, query):
    with database.transaction() as connection:
        return [tuple(row) for row in connection.execute(sa.text(query))]


def test_migrations_build_the_declared_tables_and_share_a_database_with_the_hint_store(database, database_url):
    HintStore(database_url).close()
    with run(database), database.transaction() as connection:
        options = {"include_name": lambda name, *_: not str(name).endswith("alembic_version")}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, [tables.metadata, hint_tables.metadata]) == []


def test_both_stages_and_every_rollout_are_stored_as_they_were(database):
    text = "'); DROP TABLE runs; -- \x00 é"
    first, retry = make_group(0, [0, 0], used=False), make_group(0, [1, 0], hinted=True)
    retry = replace(retry, rollouts=(replace(retry.rollouts[0], completion=text), retry.rollouts[1]))
    with run(database) as audit:
        for _ in range(2):  # as after a commit whose reply was lost
            audit.record_step(StepRows.of(1, [first, retry], {}, {"reward": 0.25}, Spelling()))
    stored = rows(
        database,
        "SELECT stage, used, hint, sample, reward, round(1000 * advantage), completion, policy_prompt, question "
        "FROM rollouts r JOIN rollout_groups g ON g.id = group_id JOIN problems p ON p.id = problem_id ORDER BY r.id",
    )
    plain = ("\ufffd" + Spelling().decode(first.plain_prompt[1:]), "Question 0")
    assert stored == [
        (1, False, None, 0, 0, None, "text", *plain),
        (1, False, None, 1, 0, None, "text", *plain),
        (2, True, "Think.", 0, 1, 707, text.replace("\x00", "\ufffd"), *plain),
        (2, True, "Think.", 1, 0, -707, "text", *plain),
    ]
    assert rows(database, "SELECT step, name, value FROM metrics") == [(1, "reward", 0.25)]
    assert json.loads(rows(database, "SELECT CAST(config AS TEXT) FROM runs")[0][0]) == {"seed": 3}


def test_a_step_is_stored_whole_or_not_at_all(database):
    with run(database) as audit, pytest.raises(HintrlError):
        audit.record_step(StepRows.of(1, [make_group(0, [1, 0])], {}, {"the last row fails": None}, Spelling()))
    for table in ("problems", "rollout_groups", "rollouts", "rollout_tokens", "group_totals", "steps", "metrics"):
        assert rows(database, f"SELECT count(*) FROM {table}") == [(0,)]


def test_a_runs_status_says_how_it_ended(database):
    with run(database):
        assert rows(database, "SELECT status FROM runs") == [("running",)]
    for ending in (KeyboardInterrupt, HintrlError):
        with pytest.raises(ending), run(database):
            raise ending
    assert rows(database, "SELECT status FROM runs ORDER BY id") == [
        ("finished",),
        ("interrupted",),
        ("failed",),
    ]


def test_a_newer_schema_is_refused_by_name(database, database_url):
    with run(database), database.transaction() as connection:
        connection.execute(sa.text(f"UPDATE {tables.VERSION_TABLE} SET version_num = 'audit_9999'"))
    with pytest.raises(InputError, match="newer schema audit_9999"), run(database):
        pass
    for command in (["runs", "list"], ["sql", "SELECT 1"], ["serve", "dashboard", "--port=0"]):
        assert "newer schema audit_9999" in refusal(hintrl(*command, "--db", database_url))


def test_two_runs_that_start_and_write_at_once_do_each_other_no_harm(database, database_url):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda name: history.write(database_url, name, history.STEPS * 5), "ab"))
    assert rows(database, "SELECT count(*) FROM steps GROUP BY run_id") == [(15,), (15,)]
    succeeded(hintrl("runs", "verify", "--db", database_url))


def test_rows_survive_a_checkpoints_json_and_large_ids_their_packing():
    step = history.step_rows(1, history.STEPS[0])
    again = StepRows.from_json(json.loads(json.dumps(step.to_json())))
    assert (again.groups, again.metrics) == (step.groups, step.metrics)
    for ids, size in (([0, 65535], 4), ([1, 151_000], 8)):
        packed = pack_ids(np.array(ids, np.int32))
        assert (len(packed), unpack_ids(packed, 2)) == (size, ids)
