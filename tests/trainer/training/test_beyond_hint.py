"""Pooling, rounds, distillation and fresh hints, from the config to a resume and a verified audit."""

import re
import shutil

import pytest
import torch

from tests.support.faults import says, scripted_teacher
from tests.support.history import execute
from tests.support.processes import hintrl, refusal, serve, succeeded
from tests.support.runs import LINEAR_ADAM, ROLLOUTS, Project, select, weights, write_jsonl

CHECKER = """
import re
from hintrl import Score

def solved(completion, problem):
    digit = (re.findall(r"boxed\\{(\\d)", completion) or ["none"])[-1]
    is_right = digit == str(problem.extra["secret"])
    return Score(is_right, is_right, None if is_right else problem.extra["says"].format(digit))
"""
# The guesser boxes a digit below 4, so it never solves a riddle.
ROWS = [{"question": f"Puzzle {n}?", "secret": n, "says": "Not {}.", "hint": "Stored."} for n in range(4)]
ROWS += [{"question": "Riddle a?", "secret": 7, "says": "Not {}.", "hint": "Stored."}]
ROWS += [{"question": "Riddle b?", "secret": 7, "says": "Not {}: it is 7", "hint": "Stored."}]
RIDDLES = "FROM rollout_groups g JOIN problems p ON p.id = problem_id WHERE question LIKE 'Riddle%'"


@pytest.fixture(scope="module")
def teaching(tmp_path_factory):
    def answer(request, _):
        return says("It is 7." if "Riddle b" in request else f"Mind its {len(request)} letters.")

    store = f"sqlite:///{tmp_path_factory.mktemp('attempts')}/hints.db"
    with scripted_teacher(answer) as teacher, serve("hints", database_url=store, **teacher.variables) as served:
        teacher.hints_url, teacher.store = served.url, store
        yield teacher


@pytest.fixture
def project(tmp_path, guesser, teaching):
    made = Project(tmp_path, guesser).use(hints_url=teaching.hints_url)
    made.config.write_text("reward.function = 'checker.py:solved'\n" + made.config.read_text())
    (tmp_path / "checker.py").write_text(CHECKER)
    write_jsonl(tmp_path / "problems.jsonl", ROWS)
    return made


def train_resume_and_verify(project, *settings):
    """Step 2 is taken twice, the second time from the first checkpoint. Returns what the first run said."""
    settings = [*settings, "steps=2", "checkpoint.every=1"]
    said = succeeded(project.train(*settings)).stderr
    unbroken = select(project.output, ROLLOUTS), weights(project.output / "model")
    shutil.rmtree(project.output / "model")
    shutil.rmtree(project.output / "checkpoints/step-000002")
    succeeded(project.train(*settings, flags=["--resume"]))
    assert select(project.output, "SELECT DISTINCT step FROM abandoned_rollout_groups") == [(2,)]
    assert select(project.output, ROLLOUTS) == unbroken[0]
    assert torch.equal(weights(project.output / "model"), unbroken[1])
    assert "warning" not in succeeded(verify(project)).stderr
    return said


def verify(project):
    return hintrl("runs", "verify", "--db", project.output, "--config", project.config)


def test_pooled_rounds(project):
    train_resume_and_verify(project, "method=retry", "guidance.rounds=3", "objective.baseline=pooled")
    assert select(project.output, f"SELECT stage, count(*) {RIDDLES} GROUP BY 1") == [(n, 4) for n in (1, 2, 3, 4)]
    fewer = "UPDATE starts SET config = json_set(config, '$.guidance.rounds', {})"
    for rounds, fault in ((2, "has no such retry"), (4, "a round was left")):
        execute(f"sqlite:///{project.output}/audit.db", fewer.format(rounds))
        assert fault in verify(project).stdout


def test_maxrl(project):
    train_resume_and_verify(project, "method=maxrl")
    assert {round(a, 3) for (a,) in select(project.output, "SELECT advantage FROM rollouts")} <= {0, -1, 2, 0.5}


def test_a_retry_with_the_graders_feedback(project):
    train_resume_and_verify(project, "method=hint-pooled", "guidance.source=feedback")
    rows = select(project.output, f"SELECT question, hint, rollout_prompt, policy_prompt {RIDDLES} AND stage = 2")
    assert [(q, hint[:3], hint in seen, hint in learnt) for q, hint, seen, learnt in rows] == [
        ("Riddle a?", "Not", True, False)
    ] * 2


def test_a_step_with_nothing_to_distil_counts_in_the_rate(project):
    succeeded(project.train("method=hint-distil", "guidance.cold_start=1", "steps=2"))
    rates = select(project.output, "SELECT value > 0 FROM metrics WHERE name = 'distil_rate' ORDER BY step")
    assert rates == [(False,), (True,)]
    succeeded(verify(project))


@pytest.mark.parametrize("rank", [0, 2])
def test_distillation_from_feedback(project, rank):
    said = train_resume_and_verify(project, "method=hint-distil", "guidance.source=feedback", f"lora.rank={rank}")
    assert "row 6 gets no hint, as it is rejected: it contains a solution: 7" in said
    rows = select(project.output, f"SELECT question, stage, teacher_hint, teacher_prompt, policy_prompt {RIDDLES}")
    assert {(question, stage) for question, stage, hint, *_ in rows if hint} == {("Riddle a?", 1)}
    for _, _, hint, taught, learnt in (row for row in rows if row[2]):
        assert re.fullmatch(r"Not (\d|none)\.", hint)
        assert (hint in taught, hint in learnt) == (True, False)
    assert select(project.output, "SELECT 1 FROM metrics WHERE name = 'distil_divergence' AND value > 0")

    execute(f"sqlite:///{project.output}/audit.db", "UPDATE rollout_groups SET teacher_prompt = policy_prompt")
    assert "its hint did not reach the teacher" in verify(project).stdout


def test_hints_written_for_a_failed_response_are_screened_audited_and_not_stored(project, teaching):
    train_resume_and_verify(project, "method=hint-pooled", "guidance.source=attempt")
    retries = select(project.output, f"SELECT question, hint, hint_version, step, slot {RIDDLES} AND stage = 2")
    assert [(question, version) for question, _, version, *_ in retries] == [("Riddle a?", None)] * 2
    for _, hint, _, step, slot in retries:
        failed = f"SELECT completion FROM rollouts JOIN rollout_groups g ON g.id = group_id WHERE slot = {slot}"
        requests = [request for request in teaching.asked if hint == f"Mind its {len(request)} letters."]
        responses = [text for (text,) in select(project.output, f"{failed} AND step = {step} AND stage = 1")]
        assert any(f"was wrong:\n{text}\n" in request for text in responses for request in requests)
    assert select(teaching.store, "SELECT count(*) FROM hints") == [(0,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        "method=retry guidance.rounds=3 objective.baseline=pooled",
        "method=hint-pooled guidance.source=attempt",
        "method=hint-distil guidance.source=feedback",
    ],
)
def test_two_ranks_take_the_update_of_one(project, tmp_path, method):
    settings = [*method.split(), "steps=1", "rollout.prompts=60", *LINEAR_ADAM]
    pair = project.launch("torchrun", *settings)
    succeeded(project.train(*settings, f"output={tmp_path}/alone"))
    output = pair.communicate()[0]
    assert pair.returncode == 0, output
    hints = "SELECT slot, stage, used, hint, teacher_hint FROM rollout_groups ORDER BY 1, 2"
    for statement in (ROLLOUTS, hints):
        assert select(project.output, statement) == select(tmp_path / "alone", statement)
    assert select(project.output, "SELECT 1 FROM rollout_groups WHERE stage > 1 OR teacher_hint IS NOT NULL")
    base, one, two = map(weights, (project.model, tmp_path / "alone/model", project.output / "model"))
    assert torch.dist(two, one) < 1e-2 * torch.dist(one, base)
    succeeded(verify(project))


def test_a_source_that_could_give_no_hint_is_refused(tmp_path, guesser, reward_url, hints_url):
    project = Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)
    assert "the hint service has no teacher" in refusal(project.train("guidance.source=attempt"))
    assert "multiple choice and text give none" in refusal(project.train("guidance.source=feedback"))
    assert not project.output.exists()
