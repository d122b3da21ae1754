"""A user's function, in the child processes of a config's `reward.function` and on the threads of `train(reward=)`."""

import asyncio
import os
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from hintrl import HintrlError, InputError, Problem
from hintrl.config.reward_settings import RewardConfig
from hintrl.config.settings import ServicesConfig
from hintrl.rewards.grading import Grading
from hintrl.runtime.background import BackgroundLoop
from hintrl_client.functions import load_function
from tests.support.processes import alive
from tests.support.waiting import wait_for

PROBLEM = Problem("Use up the numbers.", "", file="rows.jsonl", row=7, extra={"numbers": [1, 2]})
SOURCE = """
import asyncio, os, re, signal, subprocess, sys, time
from pathlib import Path
from hintrl import Score

def wait_for(name):
    while not (Path(__file__).parent / name).exists():
        time.sleep(0.01)

def meet(count):
    (Path(__file__).parent / f"here-{os.urandom(8).hex()}").touch()
    while len(list(Path(__file__).parent.glob("here-*"))) < count:
        time.sleep(0.01)
    return 1

def plain(completion, problem):
    return eval(completion)

async def awaited(completion, problem):
    result = eval(completion)
    return await result if asyncio.iscoroutine(result) else result
"""
WAYS = [("config", "plain"), ("config", "awaited"), ("python", "plain"), ("python", "awaited")]


@pytest.fixture
def start(tmp_path):
    """Returns a function that grades Python expressions, each as the reward that it evaluates to."""
    (tmp_path / "checker.py").write_text(SOURCE)

    def start(way="config", name="plain", **settings):
        spec = f"{tmp_path}/checker.py:{name}"
        config = RewardConfig(function=spec if way == "config" else None, **settings)
        function = load_function(spec, Path()) if way == "python" else None
        grader = Grading(stack, background, config, ServicesConfig(), function=function).grader([PROBLEM])

        def grade(*texts):
            return background.run(grader.grade_group(PROBLEM, texts))

        grade.grader, grade.background, grade.stack = grader, background, stack
        return grade

    with BackgroundLoop() as background, ExitStack() as stack:
        yield start
        (tmp_path / "released").touch()


@pytest.mark.parametrize(("way", "name"), WAYS)
def test_results_become_verdicts_and_anything_else_is_an_error_that_names_the_function_and_the_row(start, way, name):
    grade = start(way, name)
    results = {
        "True": (1, "correct", None),
        "0.99": (0.99, "incorrect", None),
        "7": (7, "correct", None),
        "Score(0.25, True, 'Late,\\0 but right.')": (0.25, "correct", "Late,\ufffd but right."),
        "Score(3, False)": (3, "incorrect", None),
        "-2": (-2, "incorrect", None),
        "": (-2, "no_answer", None),
    }
    assert [(v.reward, v.status, v.feedback) for v in grade(*results)] == list(results.values())
    assert [v.reward for v in grade(*["problem.extra['numbers'].pop()"] * 3)] == [2, 2, 2]
    failures = {
        "problem.extra['target']": r"raised KeyError\('target'\) \(at .*checker.py, line \d+\)",
        "sys.exit(0)": r"raised SystemExit\(0\)",
        "None": "returned None, which is no finite number",
        "'1'": "returned '1'",
        "float('nan')": "returned nan",
        "1e300": r"returned 1e\+300",
        "(1, True)": r"returned \(1, True\)",
        "Score(1, 'no')": "returned Score",
    }
    for text, cause in failures.items():
        with pytest.raises(HintrlError, match=rf"reward function \S*{name} {cause}.*rows.jsonl, row 7"):
            grade("1", text)


@pytest.mark.parametrize(
    ("way", "name", "text", "cause"),
    [
        ("config", "plain", "re.match('(a+)+$', 'a' * 99 + 'b')", r"gave no result within 1 s \(at .*checker.py, line"),
        ("config", "awaited", "9**9**9**9", "gave no result within 1 s"),
        ("config", "awaited", "asyncio.sleep(999)", "gave no result within 1 s"),
        ("config", "plain", "os._exit(3)", "ended its process with exit status 3"),
        ("config", "awaited", "os.kill(os.getpid(), 9)", "ended its process with the signal Killed"),
        ("python", "plain", "wait_for('released')", "gave no result within 1 s"),
        ("python", "awaited", "wait_for('released')", "gave no result within 1 s"),
    ],
)
def test_a_hang_or_a_crash_is_an_error_now_and_for_every_later_call(start, way, name, text, cause):
    grade = start(way, name, timeout=1, concurrency=2)
    for texts in ([text] * 5, ["1"]):
        with pytest.raises(HintrlError, match=f"{name} {cause}.*row 7"):
            grade(*texts)


@pytest.mark.parametrize(("way", "name"), WAYS)
def test_waiting_for_a_turn_is_not_hanging(start, way, name):
    """The calls take longer together than one may, and the async function blocks its loop."""
    grade = start(way, name, timeout=1.5, concurrency=1 if name == "plain" else None)
    assert [verdict.reward for verdict in grade(*["time.sleep(0.05) or 1"] * 35)] == [1] * 35


@pytest.mark.parametrize("way", ["config", "python"])
def test_slow_calls_run_side_by_side_and_hold_up_neither_the_loop_nor_its_threads(start, way, tmp_path):
    grade = start(way, concurrency=3)
    slow = grade.background.start(grade.grader.grade_group(PROBLEM, ["meet(3) and wait_for('released') or 1"] * 99))
    wait_for(lambda: len(list(tmp_path.glob("here-*"))) == 3)
    assert grade.background.run(asyncio.to_thread(lambda: "free")) == "free"
    assert len(list(tmp_path.glob("here-*"))) == 3
    (tmp_path / "released").touch()
    assert len(slow.result()) == 99


def test_a_configs_function_may_use_signals_and_print_and_what_it_starts_ends_with_the_command(start, capfd):
    grade = start()
    assert grade("signal.signal(signal.SIGALRM, print) or asyncio.run(asyncio.sleep(0, 1))")[0].reward == 1
    texts = "print('noise') or os.getpid()", "subprocess.Popen(['sleep', '999']).pid"
    processes = [psutil.Process(int(grade(text)[0].reward)) for text in texts]
    assert processes[0].pid != os.getpid()
    assert capfd.readouterr() == ("", "noise\n")
    grade.stack.close()
    wait_for(lambda: not alive(processes))


def test_the_hash_covers_what_it_imports_and_an_edit_in_mid_run_is_never_mixed_in(start, tmp_path, caplog):
    (tmp_path / "checker.py").write_text(f"from neighbour import PRIZE\n{SOURCE}")
    (tmp_path / "neighbour.py").write_text("PRIZE = 1")
    grade = start()
    (tmp_path / "neighbour.py").write_text("PRIZE = 22")
    slow = grade.background.start(grade.grader.grade_group(PROBLEM, ["wait_for('released') or PRIZE"] * 3))
    wait_for(lambda: "its source has changed" in caplog.text)
    (tmp_path / "released").touch()
    assert [verdict.reward for verdict in slow.result()] == [1, 1, 1]
    assert start().grader.source_hash != grade.grader.source_hash


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def plain(completion): ...", r"must take \(completion, problem\)"),
        ("import os; os._exit(4)", "importing it ended its process with exit status 4"),
    ],
)
def test_a_function_that_cannot_be_loaded_is_refused(start, tmp_path, source, cause):
    (tmp_path / "checker.py").write_text(source)
    with pytest.raises(InputError, match=cause):
        start()
