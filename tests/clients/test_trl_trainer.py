import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hintrl.records.problem import Problem, Turn
from hintrl_client import HintClient
from tests.support import models, trl_case
from tests.support.collecting import collect, make_collector
from tests.support.faults import says, scripted_teacher
from tests.support.groups import learn, make_config, make_worker
from tests.support.processes import serve, torchrun
from tests.support.runs import write_jsonl


@pytest.fixture(scope="module")
def ours(reward_url, hints_url, ranks):
    HintClient(hints_url).put(trl_case.STORED)
    config, model, found = make_config(prompt__system="", rollout__group_size=3), models.model(), []
    groups = collect(
        make_collector(config, trl_case.script, reward_url, hints_url), [Problem(**row) for row in trl_case.PROBLEMS]
    )
    worker = make_worker(model, config, ranks)
    worker.learner.zero.step = lambda lr: found.extend(p.grad.flatten() for p in model.network.parameters())
    learn(worker, 1, groups)
    return torch.cat(found)


def test_on_the_same_samples_trls_gradient_is_ours(ours, tmp_path, reward_url, hints_url):
    theirs, logged = trl_case.gradient(tmp_path, reward_url, hints_url)
    assert (theirs - ours).norm() < 1e-4 * ours.norm()
    rates = [logged[f"hint/{name}"] for name in ("unguided_reward", "hint_rate", "rescue_rate")]
    assert rates == pytest.approx([1 / 18, 1 / 2, 2 / 3])


@pytest.mark.slow
def test_also_on_two_processes_that_split_a_group_of_retries(ours, tmp_path, reward_url, hints_url):
    command = torchrun("-m", trl_case.__name__, tmp_path, reward_url, hints_url)
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    assert (torch.load(tmp_path / "gradient.pt") - ours).norm() < 1e-4 * ours.norm()


def test_the_example_script_samples_retries_and_learns_for_real(guesser, tmp_path, monkeypatch):
    rows = [{"question": f"Problem {n}?", "answer": str(n % 4 if n % 2 else 77), "hint": "Clue."} for n in range(8)]
    monkeypatch.setattr(sys, "argv", ["", str(guesser), str(write_jsonl(tmp_path / "data.jsonl", rows)), str(tmp_path)])
    trainer = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "with_trl.py"), run_name="__main__")[
        "trainer"
    ]
    steps = trainer.state.log_history[:-1]
    assert sum(step["hint/hint_rate"] for step in steps) >= len(steps) / 2
    assert max(step["grad_norm"] for step in steps) > 0


@pytest.mark.parametrize(("opened", "right"), [("", 2 / 3), ("<think>", 1 / 3)])
def test_a_box_in_thinking_earns_nothing_though_its_markers_are_special(
    tmp_path, reward_url, monkeypatch, opened, right
):
    texts = ["<think>\\boxed{1}</think>No.", "\\boxed{1}", "</think>\\boxed{1}"]
    monkeypatch.setattr(trl_case, "script", lambda _: [f"{text}!" for text in texts])
    tokenizer = models.tokenizer()
    tokenizer.add_special_tokens({"extra_special_tokens": ["<think>", "</think>"]})
    tokenizer.chat_template += opened
    assert tokenizer.decode(tokenizer.encode("<think>a"), skip_special_tokens=True) == "a"
    _, logged = trl_case.gradient(tmp_path, reward_url, None, trl_case.PROBLEMS[:1], tokenizer=tokenizer)
    assert [logged["reward"], logged["hint/unguided_reward"]] == pytest.approx([right, right])


def test_earlier_turns_find_a_hint_unless_every_row_has_the_same(tmp_path, reward_url, hints_url):
    def row(system):
        turns = [Turn("system", system), Turn("user", "hard, in a base")]
        return {"question": turns[-1].content, "answer": "1", "prompt": [turn._asdict() for turn in turns]}

    problem = Problem("hard, in a base", "1", earlier_turns=(Turn("system", "Base two."),))
    HintClient(hints_url).put([{"question": problem.statement, "answer": "1", "hint": "CLUE four."}])
    for systems, rate in ((["Base two.", "Base ten."], 1 / 2), (["Base two.", "Base two."], 0)):
        _, logged = trl_case.gradient(tmp_path, reward_url, hints_url, list(map(row, systems)))
        assert logged["hint/hint_rate"] == rate


def test_the_teacher_is_asked_for_a_hint_of_the_rows_own_kind(tmp_path, reward_url):
    rows = [{"question": "hard: which city?", "answer": "Oslo", "kind": "text"}]
    with (
        scripted_teacher(lambda *_: says("CLUE: go north.")) as teacher,
        serve("hints", database_url=f"sqlite:///{tmp_path}/hints.db", **teacher.variables) as served,
    ):
        trl_case.gradient(tmp_path, reward_url, served.url, rows)
        HintClient(served.url).lookup([rows[0] | {"question": "hard: which town?"}])
    by_trainer, direct = teacher.asked
    assert by_trainer.replace("city", "town") == direct
