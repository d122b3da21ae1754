import asyncio
from contextlib import closing

import pytest

from hintrl.reports.catalogue import Catalogue
from hintrl.reports.regrade import GivenGraders
from hintrl.reports.verify import Verification
from hintrl.runtime.progress import Progress
from hintrl.stack.services import local_rewards
from tests.support import history
from tests.support.processes import hintrl, succeeded

RETRY = "(SELECT id FROM rollout_groups WHERE step = 1 AND slot = 1 AND stage = 2)"
FIRST = RETRY.replace("stage = 2", "stage = 1")
RIGHT = f"group_id = {RETRY} AND sample = 3"
PLACE = "slot 1, stage 2"
UNSEAL = "UPDATE steps SET seal = NULL"


def faults(url):
    async def verify(run):
        async with local_rewards() as rewards:
            return {
                (f.step, f.row): f.detail async for f in Verification(run, GivenGraders(rewards), Progress()).faults()
            }

    with closing(Catalogue([url])) as catalogue:
        return asyncio.run(verify(catalogue.find(None)))


@pytest.fixture
def story(tmp_path):
    """Without the answer that timed out, which would start the grader's workers."""
    return history.write(f"sqlite:///{tmp_path}/audit.db", steps=history.STEPS[::2])


def test_the_command_passes_a_sound_run_and_names_the_one_row_that_was_altered(database_url):
    history.write(database_url)
    assert succeeded(hintrl("runs", "verify", "--db", database_url)).stdout.split()[-4:] == ["story", "3", "52", "0"]
    history.execute(database_url, f"UPDATE rollouts SET reward = 0 WHERE {RIGHT}")
    result = hintrl("runs", "verify", "--db", database_url, "--format=csv")
    assert result.returncode == 1
    (fault,) = result.stdout.splitlines()[1:]
    assert fault.startswith(f'story,1,"rollouts: {PLACE}, sample 3","was altered; reward is 0.0, and should be 1.0')


@pytest.mark.parametrize(
    ("statement", "row", "detail"),
    [
        (
            f"UPDATE rollouts SET completion = 'Er. ' || completion WHERE {RIGHT}",
            f"rollouts: {PLACE}, sample 3",
            "altered",
        ),
        (f"UPDATE rollouts SET tokens = 'many' WHERE {RIGHT}", f"rollouts: {PLACE}, sample 3", "altered"),
        (f"DELETE FROM rollouts WHERE {RIGHT}", f"rollouts: {PLACE}, sample 3", "missing"),
        (f"DELETE FROM rollout_tokens WHERE {RIGHT}", f"rollout_tokens: {PLACE}, sample 3", "missing"),
        (f"UPDATE rollout_groups SET hint = 'x' WHERE id = {RETRY}", f"rollout_groups: {PLACE}", "altered"),
        (f"UPDATE group_totals SET correct = 4 WHERE group_id = {RETRY}", f"group_totals: {PLACE}", "altered"),
        ("DELETE FROM metrics WHERE step = 1 AND name = 'time_step'", "metrics: time_step", "missing"),
        ("INSERT INTO metrics VALUES (1, 1, 'new', 1)", "metrics: new", "added"),
        ("DELETE FROM steps WHERE step = 1", "steps", "missing"),
        (
            "UPDATE problems SET question = 'x' WHERE question LIKE '=%'",
            f"problems: {history.WRONG_GOLD.id}",
            "altered",
        ),
    ],
)
def test_the_seal_names_just_the_row(story, statement, row, detail):
    history.execute(story, statement)
    found = faults(story)
    assert list(found) == [(1, row)]
    assert detail in found[1, row]


@pytest.mark.parametrize(
    ("statement", "row", "detail"),
    [
        (
            f"UPDATE rollouts SET completion = '\\boxed{{5}}' WHERE {RIGHT}",
            f"rollouts: {PLACE}, sample 3",
            "reward is 1",
        ),
        (f"UPDATE rollouts SET advantage = 1.732 WHERE {RIGHT}", f"rollouts: {PLACE}, sample 3", "should be 1.4997"),
        (
            "UPDATE rollout_groups SET policy_prompt = rollout_prompt",
            f"rollout_groups: {PLACE}",
            "not the plain prompt",
        ),
        ("UPDATE rollout_groups SET rollout_prompt = policy_prompt", f"rollout_groups: {PLACE}", "did not reach"),
        (f"UPDATE rollouts SET status = 'correct' WHERE group_id = {FIRST}", f"rollout_groups: {PLACE}", "had a right"),
        ("UPDATE rollout_groups SET guidance = 'hint'", "rollout_groups: slot 0, stage 1", "no try came before it"),
        ("UPDATE rollout_groups SET weight_version = -1", f"rollout_groups: {PLACE}", "its lag is 1, and rollout.st"),
        ("UPDATE rollouts SET weight_versions = '[[0, 0], [1, 2]]'", f"rollout_groups: {PLACE}", "after step 1"),
        ("UPDATE rollout_groups SET used = TRUE", "rollout_groups: slot 1, stage 1", "a retry replaced it"),
        ("UPDATE rollout_groups SET used = FALSE", f"rollout_groups: {PLACE}", "should be used"),
        ("UPDATE rollout_groups SET affinity = 1", f"rollout_groups: {PLACE}", "affinity is 1.0, and should be 0.9333"),
        ("UPDATE rollout_tokens SET learner_logprobs = NULL", "metrics: eur", "should be None"),
        ("UPDATE metrics SET value = 0.25 WHERE name = 'reward'", "metrics: reward", "should be 0.1666"),
    ],
)
def test_what_a_faulty_trainer_would_have_sealed_is_found_by_recomputing(story, statement, row, detail):
    history.execute(story, statement, UNSEAL)
    assert detail in faults(story)[1, row]


def test_a_problem_that_is_known_to_have_a_hint_must_be_retried(tmp_path):
    url = history.write(f"sqlite:///{tmp_path}/a.db", steps=[history.STEPS[0], {history.LEARNT: ["2222"]}])
    assert faults(url) == {(2, "rollout_groups: slot 0, stage 1"): "it is all wrong, and was not retried"}


def test_a_last_step_and_evaluations_are_covered_too(story):
    history.execute(
        story,
        "DELETE FROM steps WHERE step = 2",
        "DELETE FROM evaluation_samples WHERE step = 0 AND item = 'item1'",
        "UPDATE evaluations SET value = 0.9 WHERE step = 2 AND metric = 'pass@1'",
    )
    assert faults(story).keys() == {(2, "steps"), (0, "evaluation_samples: test"), (2, "evaluations: test, pass@1")}


def test_a_lost_evaluation_a_changed_status_and_any_changed_score_are_found(tmp_path):
    url = history.write(f"sqlite:///{tmp_path}/a.db", steps=history.STEPS[:1], data__holdout=2)
    history.execute(
        url,
        "DELETE FROM evaluations WHERE step = 1",
        "UPDATE evaluation_samples SET status = 'no_answer' WHERE item = 'item0'",
        "UPDATE evaluations SET value = 3 WHERE metric = 'length'",
    )
    rows = {
        (1, "evaluations: test"),
        (0, "evaluation_samples: test, item item0, sample 0"),
        (0, "evaluations: test, length"),
    }
    assert rows <= faults(url).keys()


def test_a_run_that_replaces_a_deleted_one_is_seen(tmp_path):
    with closing(Catalogue([history.write(url := f"sqlite:///{tmp_path}/a.db", "old")])) as catalogue:
        assert catalogue.find(None).name == "old"
        (tmp_path / "a.db").unlink()
        history.write(url, "new")
        assert catalogue.find(None).name == "new"
