"""Short, seeded versions of the studies on the mechanism task."""

import json

import pytest

from benchmarks import mechanism_task as task
from hintrl_client import HintClient
from tests.support.forks import start_hintrl
from tests.support.processes import hintrl, refusal, succeeded
from tests.support.runs import select

NO_HINT_FOR_THE_SAMPLER = """
from hintrl.rollout.prompts import PromptBuilder
build = PromptBuilder.build
PromptBuilder.build = lambda self, problem, hint=None: build(self, problem)
"""
HINT_IN_THE_POLICY_PROMPT = """
from hintrl.rollout import slot
Group = slot.Group
slot.Group = lambda **fields: Group(**fields | {"policy_prompt": fields["rollout_prompt"]})
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory, reward_url, hints_url):
    path = task.prepare(tmp_path_factory.mktemp("mechanism"), 0)
    path.write_text(path.read_text() + f"services = {{reward_url = '{reward_url}', hints_url = '{hints_url}'}}\n")
    return path


@pytest.mark.parametrize(
    ("method", "prelude", "learns"),
    [
        ("hint", "", True),
        ("retry", "", False),
        ("hint", NO_HINT_FOR_THE_SAMPLER, False),
        ("hint", HINT_IN_THE_POLICY_PROMPT, False),
    ],
    ids=["hint", "retry", "hints miss the sampler", "hints reach the policy prompt"],
)
def test_only_a_sound_hint_run_learns_the_hard_kinds(config, tmp_path, method, prelude, learns):
    """The verdict is that of the kind whose right procedure has gained the least log-prob.

    A sound run rewards that procedure under the plain prompt whenever it meets the kind, and so gains on all six. A
    control may find a kind or two by luck, but loses on the others, as it sharpens what it does already.
    """
    settings = [f"method={method}", "steps=12", "eval.every=0", f"output={tmp_path}/run"]
    succeeded(start_hintrl("train", config, *(f"--set={each}" for each in settings), prelude=prelude).result())
    before, after = (task.needed_logprobs(folder / "model") for folder in (config.parent, tmp_path / "run"))
    least_gain = min(after[kind] - before[kind] for kind in task.HARD)
    assert (least_gain > 0) == learns, least_gain  # 1 to 2.5 nats for a sound run, and -2 or less for a control
    assert hintrl("runs", "verify", "--db", tmp_path / "run").returncode == bool(prelude)


def test_retries_that_are_all_right_teach_only_under_the_pooled_baseline(config, tmp_path):
    """Here a hinted prompt always gets the right answer, and a plain one never does."""
    scripted = """
from hintrl.rollout.generator import RolloutGenerator
from hintrl_engine.sampler import Sample
async def by_hint(self, problem, prompt, seeds):
    text = problem.solution if "?" in self.prompts.decode(prompt) else "a"
    tokens = self.prompts.response(text, prompt)
    return await self._grade(problem, prompt, [Sample(tokens, [-1.0] * len(tokens), "stop", 0)] * len(seeds), seeds)
RolloutGenerator.generate = by_hint
"""
    before = task.needed_logprobs(config.parent / "model")
    for method in ("hint", "hint-pooled"):
        settings = [f"--set={each}" for each in (f"method={method}", "steps=8", f"output={tmp_path}/{method}")]
        said = succeeded(start_hintrl("train", config, *settings, "--set=eval.every=0", prelude=scripted).result())
        gains = [after - before[kind] for kind, after in task.needed_logprobs(tmp_path / method / "model").items()]
        assert (min(gains) > 0) if method == "hint-pooled" else not any(gains)
        assert ("Switch to method = 'hint-pooled'" in said.stderr) == (method == "hint")


def test_the_probe_finds_that_true_hints_help_and_leaves_the_runs_folder_free(config):
    report = succeeded(hintrl("probe", config, "--problems=96", "--format=json")).stdout
    arms = json.loads(report)["arms"]
    assert "Train with these hints" in report
    assert [arms[arm]["rescue_rate"]["value"] > 0.5 for arm in arms] == [True, False, False, True]
    assert max(arms["hint"]["hint_gap"], arms["prefix"]["hint_gap"]) < -0.3
    assert 0.4 < arms["hint"]["affinity"] < 0.98  # it is 1 where the hint changes nothing
    assert not (config.parent / "run").exists()
    same_words = """SELECT count(*) FROM rollout_groups a JOIN rollout_groups b USING (step, slot, hint)
        WHERE a.guidance = 'hint' AND b.guidance = 'other hint'"""
    assert select(config.parent / "run-probe", same_words) == [(0,)]
    assert select(config.parent / "run-probe", "SELECT sum(retried) FROM rescues_by_step") == [
        (arms["hint"]["groups"],)
    ]
    succeeded(hintrl("runs", "verify", "--db", config.parent / "run-probe"))


def test_the_probe_finds_that_other_kinds_hints_do_not(config, tmp_path):
    rows = task.problems(task.HARD, test=False)
    moved = [row | {"hint": other["hint"]} for row, other in zip(rows, rows[80:] + rows[:80], strict=True)]
    data = f"--set=data.train={task.write(tmp_path / 'moved.jsonl', moved)}"
    assert "Look for better hints" in succeeded(hintrl("probe", config, data, "--problems=96", "--db", tmp_path)).stdout


def test_selection_stores_the_true_hint_among_decoys_and_measures_it_on_fresh_samples(config, tmp_path, hints_url):
    truth = task.problems(task.HARD, test=False)[::12]
    bare = task.write(tmp_path / "bare.jsonl", [row | {"hint": None} for row in truth])
    offered = task.write(
        tmp_path / "offered.jsonl", [row | {"hint": [*task.PROCEDURES, f"it is {row['answer']}"]} for row in truth]
    )
    command = ["hints", "select", config, f"--set=data.train={bare}", "--db", tmp_path]
    assert "nothing to choose from" in refusal(hintrl(*command))
    report = json.loads(succeeded(hintrl(*command, "--candidates", offered, "--policy=1", "--format=json")).stdout)

    stored = HintClient(hints_url).lookup({"question": row["question"], "answer": row["answer"]} for row in truth)
    found = sum(result.hint == row["hint"] for result, row in zip(stored, truth, strict=True))
    assert found >= 0.7 * len(truth)  # a blind choice would find a sixth
    assert report["leaks"] >= report["hard"] >= 0.7 * len(truth)
    fresh = "SELECT count(*) FROM group_totals WHERE guidance = 'chosen' AND correct BETWEEN 1 AND 7"
    assert select(tmp_path, fresh) == [(round(report["mixed_groups"]["chosen"]["value"] * report["hard"]),)]
    assert select(tmp_path, "SELECT count(*) - count(DISTINCT seed) FROM rollouts") == [(0,)]
