import csv
import json
import re
import shutil

import pytest

from tests.support.forks import start_hintrl
from tests.support.processes import refusal, succeeded
from tests.support.runs import NO_MODEL, PROBLEMS, Project, select, write_jsonl


@pytest.fixture(scope="module")
def run(tmp_path_factory, guesser, reward_url, hints_url):
    """A model that has learnt to answer 1."""
    project = Project(tmp_path_factory.mktemp("run"), guesser).use(reward_url=reward_url, hints_url=hints_url)
    project.ones = write_jsonl(
        project.folder / "problems.jsonl", [{"question": f"Q{n}?", "answer": 1} for n in range(24)]
    )
    succeeded(project.train("steps=12", "optimizer.lr=0.01"))
    return project


@pytest.fixture
def evaluate(tmp_path, reward_url):
    def call(*arguments, prelude=""):
        options = ["--db", tmp_path, "--set", f"services.reward_url={reward_url}"]
        return start_hintrl("eval", *arguments, *options, prelude=prelude).result()

    return call


def test_two_models_are_compared_problem_by_problem_and_a_repeat_is_free(run, evaluate, tmp_path):
    command = [run.output, "--baseline", run.model, "--data", f"ones={run.ones}", "--samples", 4, "--format"]
    rows = json.loads(succeeded(evaluate(*command, "json")).stdout)
    before, after, gain = (row for row in rows if row["metric"] == "pass@1")
    assert before["high"] < after["low"]
    assert gain["value"] == pytest.approx(after["value"] - before["value"])
    assert (gain["model"], gain["low"] > 0, gain["p_value"] < 0.001) == ("difference", True, True)
    stored = "SELECT count(*), avg(reward) FROM evaluation_samples GROUP BY run_id ORDER BY run_id"
    assert select(tmp_path, stored) == [(96, before["value"]), (96, after["value"])]

    again = succeeded(evaluate(*command, "csv", prelude=NO_MODEL))
    assert again.stderr.count("24 of 24 problems are in the audit already") == 2
    assert [float(row["value"]) for row in csv.DictReader(again.stdout.splitlines())] == [row["value"] for row in rows]
    assert "already" not in succeeded(evaluate(*command, "csv", "--temperature", 1)).stderr


def test_top_k_and_top_p_reach_the_sampler_and_a_greedy_evaluation_warns_of_them(run, evaluate, tmp_path):
    command = [run.model, "--data", run.ones, "--limit", 2, "--max-tokens", 3]
    for narrow in (["--top-k", 1], ["--top-p", 1e-6], []):
        assert "do nothing" not in succeeded(evaluate(*command, "--samples", 32, "--temperature", 2, *narrow)).stderr
    distinct = "SELECT count(DISTINCT problem_id || completion) FROM evaluation_samples GROUP BY run_id ORDER BY run_id"
    assert [count > 2 for (count,) in select(tmp_path, distinct)] == [False, False, True]
    assert "top_p and top_k do nothing, since it is greedy" in succeeded(evaluate(*command, "--top-p", 0.9)).stderr


def test_sample_asks_under_the_runs_prompt_with_or_without_a_hint(run):
    def sample(*arguments, typed=""):
        prelude = f"import io, sys; sys.stdin = io.TextIOWrapper(io.BytesIO({typed.encode()!r}))"
        return start_hintrl("sample", *arguments, prelude=prelude).result()

    assert succeeded(sample(run.output, "Q1?")).stdout == "\\boxed{1}\n"
    options = ["--hint", "<|end|>{question}", "-n", 2, "--show-prompt", "--format=jsonl"]
    rows = list(map(json.loads, succeeded(sample(run.output, *options, typed="Q1?\n\n Q2? \n")).stdout.splitlines()))
    assert [(row["question"], row["sample"]) for row in rows] == [("Q1?", 0), ("Q1?", 1), ("Q2?", 0), ("Q2?", 1)]
    assert rows[0]["prompt"] == "<s><|user|>s:Box it.<|end|><|user|>u:Q1?\nHint: <|end|>{question}<|end|><|user|>a:"
    assert "cut off at 1 tokens" in succeeded(sample(run.model, "Q1?", "--max-tokens", 1)).stderr
    assert "the model's context is" in refusal(sample(run.model, "Q" * 5000))
    assert "a question is empty" in refusal(sample(run.model, " "))


def test_at_a_terminal_sample_goes_on_after_a_question_that_is_too_long(run):
    typing = """
import os, pty, sys
keyboard, terminal = pty.openpty()
os.write(keyboard, b"Q" * 3000 + b"\\nQ1?\\n\\x04")
sys.stdin = open(terminal)
"""
    result = succeeded(start_hintrl("sample", run.output, prelude=typing).result())
    assert (result.stdout, "the model's context is" in result.stderr) == ("\\boxed{1}\n", True)


@pytest.mark.parametrize(
    ("row", "asked"),
    [
        ({"kind": "code", "tests": ["assert f()"]}, "one fenced code block at the end.<|end|>"),
        ({"choices": ["x", "y"], "answer": "B"}, "letter of the right option.<|end|>"),
        ({}, "step by step.<|end|>"),
    ],
)
def test_sample_asks_as_the_runs_usual_problem_was_asked(row, asked, tmp_path, guesser):
    project = Project(tmp_path, guesser, prompts=1)
    project.config.write_text(project.config.read_text().replace("prompt.system = 'Box it.'", "method = 'grpo'"))
    write_jsonl(tmp_path / "problems.jsonl", [{"question": f"Q{n}?"} | row for n in range(2)])
    (tmp_path / "checker.py").write_text("def solved(completion, problem): return False")
    succeeded(project.train("steps=1", "reward.function=checker.py:solved"))
    assert asked in succeeded(start_hintrl("sample", project.output, "Q?", "--show-prompt").result()).stdout


def test_the_papers_table_for_a_checkpoint_uses_its_runs_prompt(run, evaluate, tmp_path):
    hinted = write_jsonl(tmp_path / "hinted.jsonl", PROBLEMS)
    data = [f"mmlu-pro={hinted}", f"aime24={run.ones}", f"MATH-500={hinted}", f"arc-challenge={run.ones}"]
    checkpoint = run.output / "checkpoints/step-000012"
    options = ["--data", *data, "--limit", 3, "--format", "markdown"]
    result = succeeded(evaluate(checkpoint, *options))

    header, _, row = (line.strip("| ").split(" | ") for line in result.stdout.splitlines()[:3])
    assert header[1:] == [
        "AIME24",
        "MATH-500",
        "in distribution (2 sets)",
        "MMLU-Pro",
        "ARC-Challenge",
        "out of distribution (2 sets)",
    ]
    assert float(row[3]) == pytest.approx((float(row[1]) + float(row[2])) / 2, abs=0.1)
    assert re.search(r"\| AIME24 \| 3 \| avg@32 \| [\d.]+ \([\d.]+ to [\d.]+\) \|", result.stdout)
    ((config,),) = select(tmp_path, "SELECT config FROM runs")
    assert json.loads(config)["prompt"]["system"] == "Box it."


def test_bad_input_is_one_message(run, evaluate):
    for arguments, cause in [
        ([run.model, "--data", "aime26"], "did you mean aime2"),
        (["nobody/nothing", "--data", run.ones], "cannot load the model"),
        ([run.model, "--data", run.ones, "--samples", 0], "eval.samples"),
        ([run.model, "--data", run.ones], "eval.max_tokens (4096) leaves no room"),
        ([run.model, "--data", run.ones, "--set", "optimizer.lr=1"], "unknown key optimizer.lr"),
        ([run.model, "--data", run.ones, "--set", "model.name=other"], "leave out --set model.name"),
        ([run.model, "--data", run.ones, "--set", "eval.limit=2", "--limit", 3], "or --limit, not both"),
    ]:
        assert cause in refusal(evaluate(*arguments))


def test_samples_are_used_again_only_for_the_same_precision_config_and_tokenizer(run, evaluate, tmp_path):
    model = shutil.copytree(run.model, tmp_path / "model")

    def reused(*settings):
        options = [f"--set={setting}" for setting in settings]
        result = succeeded(evaluate(model, "--data", run.ones, "--limit", 1, "--max-tokens", 4, *options))
        return "in the audit already" in result.stderr

    def edit(name, **changes):
        (model / name).write_text(json.dumps(json.loads((model / name).read_text()) | changes))

    assert [reused(), reused("model.precision=float32"), reused("model.precision=bfloat16")] == [False, True, False]
    edit("config.json", max_position_embeddings=1000)
    assert not reused()
    edit("tokenizer.json", normalizer={"type": "Lowercase"})
    assert not reused()


def test_a_run_that_was_extended_and_interrupted_is_not_scored_by_its_old_model(run, evaluate, tmp_path):
    output = shutil.copytree(run.output, tmp_path / "run")
    stopped = run.train(f"output={output}", "steps=20", "checkpoint.time_limit=1e-9", flags=["--resume"])
    assert stopped.returncode == 75
    for arguments in ([output], [run.model, "--baseline", output]):
        message = refusal(evaluate(*arguments, "--data", run.ones))
        assert f"{output}/model is from before" in message
        assert f"{output}/checkpoints/step-000013" in message
    result = succeeded(evaluate(output / "model", "--data", run.ones, "--limit", 1, "--set", "rollout.temperature=1"))
    assert "--set rollout.temperature does nothing here: use --temperature" in result.stderr
