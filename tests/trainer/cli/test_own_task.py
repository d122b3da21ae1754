"""A puzzle with a checker of its own, and several kinds in one run, from the command line alone."""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import psutil
import pytest

from tests.support.history import execute
from tests.support.processes import alive, hintrl, refusal, serve, succeeded
from tests.support.runs import MANY, Project, select, write_jsonl
from tests.support.waiting import wait_for

CHECKER = """
import os, re
from pathlib import Path
from hintrl import Score

Path(__file__).with_name("imported").touch()

def digit(completion):
    return int(found[-1]) if (found := re.findall(r"boxed\\{(\\d)", completion)) else -1

def solved(completion, problem):
    if digit(completion) in problem.extra["allowed"]:
        return Score(0.75, True)
    return Score(-0.25, False, f"={digit(completion)} is <b>not</b> allowed")

async def size(completion, problem):
    return digit(completion)
"""
REWARD = """
[reward]
function = "checker.py:solved"
[[reward.bonus]]
name = "size"
function = "checker.py:size"
weight = 0.125
"""
# The guesser boxes a digit below 4, so it never solves the last two.
PUZZLES = [{"question": f"Puzzle {n}?", "allowed": [n % 4, (n + 1) % 4], "hint": "Look closer."} for n in range(7)]
PUZZLES += [{"question": f"Riddle {name}?", "allowed": [7], "hint": "Look again."} for name in "ab"]
TESTS = [{"question": f"Test {n}?", "allowed": [n % 4]} for n in range(8)]
EVAL = ["eval.samples=8", "eval.temperature=1.0"]


def make_puzzle(folder, guesser, hints_url):
    project = Project(folder, guesser, MANY).use(hints_url=hints_url)
    project.config.write_text("data.eval = 'tests.jsonl'\n" + project.config.read_text() + REWARD)
    (folder / "checker.py").write_text(CHECKER)
    write_jsonl(folder / "problems.jsonl", PUZZLES)
    write_jsonl(folder / "tests.jsonl", TESTS)
    return project


@pytest.fixture(scope="module")
def trained(tmp_path_factory, guesser, hints_url):
    project = make_puzzle(tmp_path_factory.mktemp("puzzle"), guesser, hints_url)
    with chdir(project.folder):
        succeeded(hintrl("train", "run.toml", *(f"--set={each}" for each in [*EVAL, "steps=2", "eval.every=2"])))
    return project


@pytest.fixture
def puzzle(trained, tmp_path, monkeypatch):
    """A copy of the trained puzzle, seen from another directory."""
    shutil.copytree(trained.folder, tmp_path / "task")
    for file in (tmp_path / "task/run.toml", tmp_path / "task/out/run.json"):
        file.write_text(file.read_text().replace(str(trained.folder), str(tmp_path / "task")))
    (tmp_path / "task/imported").unlink()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    project = object.__new__(Project)
    vars(project).update(folder=tmp_path / "task", config=tmp_path / "task/run.toml", output=tmp_path / "task/out")
    return project


def evaluate(puzzle, model="", *more):
    options = [f"--set={setting}" for setting in EVAL]
    return hintrl("eval", puzzle.output / model, "--data", puzzle.folder / "tests.jsonl", *options, *more)


def test_the_audit_has_what_the_functions_say_and_only_wrong_groups_are_retried(trained):
    rows = select(
        trained.output,
        """SELECT p.question, r.completion, r.status, r.reward, r.feedback, r.bonuses, r.bonus FROM rollouts r
        JOIN rollout_groups g ON g.id = r.group_id JOIN problems p ON p.id = g.problem_id
        WHERE finish_reason = 'stop'""",
    )
    allowed, rows = {row["question"]: row["allowed"] for row in PUZZLES}, [row for row in rows if len(row[1]) == 9]
    assert len(rows) > 100
    for question, completion, *stored, bonuses, bonus in rows:
        digit = int(completion[7])
        wrong = ["incorrect", -0.25, f"={digit} is <b>not</b> allowed"]
        assert stored == (["correct", 0.75, None] if digit in allowed[question] else wrong)
        assert (json.loads(bonuses), bonus) == ({"size": digit}, digit / 8)
    check = (Path(__file__).parents[3] / "examples/check_run.sql").read_text()
    assert select(trained.output, check) == [(0, 0, 0)]
    shown = json.loads(succeeded(hintrl("runs", "show", "--db", trained.output, "--format=json")).stdout)
    assert list(shown["last"])[:3] == ["reward", "reward_mean", "reward_bonus_size"]


def test_eval_loads_the_runs_function_agrees_with_the_run_and_reuses_nothing_after_a_change(puzzle):
    scores = "SELECT value FROM evaluations WHERE metric = 'pass@1' ORDER BY run_id, step"
    verdicts = "SELECT item, sample, completion, reward, feedback FROM evaluation_samples {} ORDER BY 1, 2"
    result = succeeded(evaluate(puzzle))
    assert (
        f"the reward function is {puzzle.folder}/checker.py:solved, as {puzzle.output}/run.json says" in result.stderr
    )
    assert "warning" not in result.stderr
    assert select("runs/eval", verdicts.format("")) == select(puzzle.output, verdicts.format("WHERE step = 2"))
    assert select("runs/eval", scores) == select(puzzle.output, scores)[-1:] > [(0,)]

    (puzzle.folder / "checker.py").write_text(CHECKER.replace("0.75, True", "0.75, False"))
    assert "checker.py:solved has changed since the run" in succeeded(evaluate(puzzle, "best")).stderr
    assert select("runs/eval", scores)[1:] == [(0,)]

    (puzzle.folder / "checker.py").rename("moved.py")
    message = refusal(evaluate(puzzle, "checkpoints/step-000002"))
    assert f"there is no file {puzzle.folder}/checker.py. If it has moved, give --set reward.function=" in message


def test_eval_refuses_a_run_whose_function_came_from_python_until_it_is_told_what_grades(puzzle):
    released = Path(shutil.copytree(Path(__file__).parents[2] / "released/356b4ef/full", "released"))
    manifest = json.loads((released / "run.json").read_text())
    manifest["inputs"]["the Python functions"] = "{'reward': '<lambda>'}"
    (released / "run.json").write_text(json.dumps(manifest))
    command = ["eval", released / "model", "--data", puzzle.folder / "tests.jsonl", "--max-tokens=4"]
    assert "was passed to train(reward=...), which no command can load" in refusal(hintrl(*command))
    result = succeeded(hintrl(*command, "--set", f"reward.function={puzzle.folder}/checker.py:solved"))
    assert "was rewarded by a function from Python, but" in result.stderr


def test_only_config_makes_verify_run_the_functions_and_then_it_finds_every_wrong_value(puzzle):
    def verify(*options):
        result = hintrl("runs", "verify", "--db", puzzle.output, "--format=json", *options)
        return result.stderr, " ".join(f"{fault['row']} {fault['fault']}" for fault in json.loads(result.stdout))

    said, faults = verify()
    assert (said.count("was not recomputed: only a function that --config names is run"), faults) == (2, "")
    succeeded(hintrl("runs", "export", "--db", puzzle.output, "-o", "rollouts.csv"))
    header, *lines = Path("rollouts.csv").read_text().splitlines()
    assert header.endswith(",feedback,bonus,file,bonus_size")
    assert any(",'=3 is <b>not</b> allowed,0.375,problems.jsonl,3.0" in line for line in lines)
    assert not (puzzle.folder / "imported").exists()

    said, faults = verify("--config", puzzle.config)
    assert ("warning" in said, faults) == (False, "")
    unused = "id = (SELECT min(id) + {} FROM rollouts WHERE advantage IS NULL)"
    execute(
        f"sqlite:///{puzzle.output}/audit.db",
        "UPDATE steps SET seal = NULL",
        f"UPDATE rollouts SET bonuses = json_object('size', 80), bonus = 10 WHERE {unused.format(0)}",
        f"UPDATE rollouts SET bonus = 11 WHERE {unused.format(1)}",
        f"UPDATE rollouts SET feedback = 'Fine.' WHERE {unused.format(2)}",
        "UPDATE evaluation_samples SET reward = 12 WHERE step = 0 AND sample = 0",
        "UPDATE metrics SET value = 13 WHERE name = 'reward_bonus_size' AND step = 2",
        "UPDATE problem_details SET details = details || ' ' WHERE details LIKE '%Test 7%'",
    )
    _, faults = verify("--config", puzzle.config)
    for fault in ("the bonus size is 80", "bonus is 11", "feedback is 'Fine.'", "reward is 12", "size value is 13"):
        assert fault in faults
    assert "problem_details: " in faults


def test_the_probe_and_data_check_use_the_function(puzzle):
    found = json.loads(succeeded(hintrl("probe", puzzle.config, "--db", "probe", "--format=json")).stdout)
    assert found["problems"] == 9
    assert 0 < found["accuracy"] < 7 / 9 + 1e-9
    assert "warning" not in succeeded(
        hintrl("runs", "verify", "--db", "probe", "--config", puzzle.config)
    ).stderr.replace("warning: out-probe: it trained nothing", "")

    def check(*rows):
        file = write_jsonl(Path("rows.jsonl"), [*PUZZLES, *rows])
        return hintrl("data", "check", file, "--config", puzzle.config, "--format=csv")

    result = check({"question": "A?", "allowed": [-1]}, {"question": "B?", "allowed": [1], "solution": "\\boxed{2}"})
    assert [line.split(",")[:2] for line in result.stdout.splitlines()[1:]] == [["solutions", "11"], ["trivial", "10"]]
    message = refusal(check({"question": "C?", "allowed": 3}), 1)
    assert "checker.py:solved raised TypeError" in message
    assert message.endswith("rows.jsonl, row 10")


def test_a_hang_ends_the_run_with_a_checkpoint_from_which_the_mended_function_resumes(puzzle):
    hang = f"""
sound = solved
def solved(completion, problem):
    if len(__import__("sqlite3").connect("{puzzle.output}/audit.db", 60).execute("SELECT * FROM steps").fetchall()) > 2:
        Path("pid").write_text(str(os.getpid()))
        re.match("(a+)+$", "a" * 99 + "b")
    return sound(completion, problem)
"""

    def resume():
        return puzzle.start(*EVAL, "steps=4", "reward.timeout=3", "reward.concurrency=1", flags=["--resume"])

    write_jsonl(puzzle.folder / "tests.jsonl", [*TESTS[1:], TESTS[0] | {"allowed": [2]}])
    assert "a change in the test sets' graded columns" in refusal(resume().result())
    write_jsonl(puzzle.folder / "tests.jsonl", TESTS)
    write_jsonl(puzzle.folder / "problems.jsonl", [PUZZLES[0] | {"allowed": [2]}, *PUZZLES[1:]])
    assert "a change in the training data's other columns" in refusal(resume().result())
    write_jsonl(puzzle.folder / "problems.jsonl", PUZZLES)

    (puzzle.folder / "checker.py").write_text(CHECKER + hang)
    running = resume()
    worker = psutil.Process(int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text())))
    message = refusal(running.result(), 1)
    assert "checker.py:solved gave no result within 3 s" in message
    assert "problems.jsonl, row " in message
    assert message.endswith("--resume continues after step 3.")
    assert not alive([worker])

    (puzzle.folder / "checker.py").write_text(CHECKER)
    assert "warning: the source of the reward function has changed" in succeeded(resume().result()).stderr
    verified = succeeded(hintrl("runs", "verify", "--db", puzzle.output, "--config", puzzle.config))
    assert "has changed during or since the run" in verified.stderr
    assert select(puzzle.output, "SELECT DISTINCT dataset FROM evaluations") == [("tests.jsonl",)]


def test_files_of_several_kinds_mix_and_each_has_its_accuracy(tmp_path, guesser, hints_url, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, guesser, MANY).use(hints_url=hints_url)
    Path("checker.py").write_text(CHECKER)
    write_jsonl(Path("words.jsonl"), [{"question": f"Say {n}.", "answer": "Paris", "kind": "text"} for n in "abc"])
    write_jsonl(
        Path("puzzles.jsonl"), [{"question": f"Any {n}?", "allowed": [*range(-1, 10)], "kind": "puzzle"} for n in "ab"]
    )
    settings = ["data.train=['problems.jsonl', 'words.jsonl', 'puzzles.jsonl']", "steps=1", "rollout.cut_off=grade"]
    message = refusal(project.train(*settings))
    assert "row 2: it has no answer, and the reward service has no grader of its kind 'puzzle'" in message
    assert not project.output.exists()

    with serve("reward", "--grader", "puzzle=checker.py:solved") as served:
        project.use(reward_url=served.url)
        succeeded(project.train(*settings))
        assert "warning" not in succeeded(hintrl("runs", "verify", "--db", "out", "--config", "run.toml")).stderr
    assert "the kind puzzle were not recomputed" in succeeded(hintrl("runs", "verify", "--db", "out")).stderr
    counted = select(
        "out",
        """SELECT g.file, g.kind, avg(r.status = 'correct') FROM rollouts r JOIN rollout_groups g ON g.id = r.group_id
        WHERE stage = 1 GROUP BY 1, 2 ORDER BY 1""",
    )
    assert [row[:2] for row in counted] == [
        ("problems.jsonl", "math"),
        ("puzzles.jsonl", "puzzle"),
        ("words.jsonl", "text"),
    ]
    assert counted[0][2] < counted[1][2] > counted[2][2] == 0
    assert select("out", "SELECT file, kind, accuracy FROM accuracy_by_file ORDER BY 1") == counted
    shown = json.loads(succeeded(hintrl("runs", "show", "--db", "out", "--format=json")).stdout)["last"]
    for file, kind, accuracy in counted:
        assert shown[f"reward_file_{file}"] == shown[f"reward_kind_{kind}"] == pytest.approx(accuracy)
    assert select("out", "SELECT DISTINCT kind FROM rollout_groups WHERE details_id IS NOT NULL") == [("puzzle",)]
