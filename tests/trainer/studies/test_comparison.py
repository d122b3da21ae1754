"""`runs compare --by` and `runs plot`, on runs whose every score a test knows."""

import csv
import json
import uuid
from contextlib import closing
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from hintrl.audit.writer import RunInfo, record_run
from hintrl.evaluation.statistics import t_estimate
from hintrl.reports.catalogue import Catalogue
from hintrl.studies.arms import group_runs, varied_keys
from hintrl.studies.plot import over_seeds
from hintrl_services.common.database import Database
from hintrl_services.common.urls import parse_database_url
from tests.support import history
from tests.support.groups import make_config
from tests.support.processes import hintrl, refusal, succeeded

NASTY = "_$\\oops$ |<b>"
RIGHT = {"grpo": {0: 2, 1: 5, 2: 3, 3: 9}, "hint": {2: 6, 1: 9, 0: 7}}
"""The right answers of 10 after two steps, by method and seed. After one step there are half as many, rounded down."""


def write(database, method, seed, right, *, lr=1e-5, finish=True):
    config = make_config(method=method, seed=seed, optimizer__lr=lr, arm=NASTY if method == "hint" else None)
    info = RunInfo(uuid.uuid4().hex, f"{method}-{seed}", method, "tiny", config.public(), 2)
    with record_run(database, info) as audit:
        for step, count in enumerate([1, right // 2, right]):
            if step:
                tokens = {"grpo": 100.0, "hint": 200.0, "sft": 0.0}[method]
                audit.record_step(history.step_rows(step, {history.EASY: ["12"]}, tokens=tokens, entropy=seed + step))
            history.evaluate(audit, step, "1" * count + "2" * (10 - count))
        if not finish:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    with closing(Database(parse_database_url(f"sqlite:///{folder}/audit.db"))) as database:
        for method, seeds in RIGHT.items():
            for seed, right in seeds.items():
                write(database, method, seed, right)
        with pytest.raises(KeyboardInterrupt):
            write(database, "hint", 3, 0, finish=False)
    return folder


def compare(folder, *options):
    return hintrl("runs", "compare", "--db", folder, *options)


def test_students_interval_and_test_are_the_textbooks():
    """The extra hours of sleep in Student's paper of 1908."""
    found = t_estimate([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
    assert (found.value, found.low, found.high, found.p_value) == pytest.approx((1.58, 0.700114, 2.459886, 0.00283289))
    assert t_estimate([0, 2]).high == pytest.approx(1 + 12.706205)
    assert [t_estimate(same).p_value for same in ([0.3], [0.1 + 0.2, 0.3], [0, 0])] == [None, None, 1]


def test_arms_are_paired_by_seed_and_an_unfinished_run_is_left_out(study):
    result = succeeded(compare(study, "--by=method", "--format=json"))
    assert ("not finished (1): hint-3" in result.stderr, "also differ" in result.stderr) == (True, False)
    grpo, hint = json.loads(result.stdout)
    assert (grpo["method"], grpo["seeds"], grpo["mean"], grpo["gain"]) == ("grpo", 4, pytest.approx(0.475), None)
    assert hint["by_seed"] == pytest.approx({"0": 0.7, "1": 0.9, "2": 0.6})
    # The gains are 0.5, 0.4 and 0.3, so t = 4 sqrt(3), and with two degrees of freedom p = 1 - t / sqrt(2 + t^2).
    expected = {"pairs": 3, "before": 0.1, "gain": 0.4, "gain_low": 0.4 - 4.302653 / 300**0.5, "p_value": 1 - 0.96**0.5}
    assert {name: hint[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert (hint["tokens"], hint["seconds"], hint["equal_tokens"]) == (400, 2400, 200)
    assert (hint["equal_tokens_mean"], hint["equal_tokens_gain"]) == pytest.approx((1 / 3, 0))


def test_a_seed_that_one_arm_lacks_shifts_no_pair(tmp_path):
    with closing(Database(parse_database_url(f"sqlite:///{tmp_path}/audit.db"))) as database:
        for method, seeds in {"grpo": {0: 9, 2: 2, 3: 4}, "hint": {1: 0, 2: 3, 3: 7}}.items():
            for seed, right in seeds.items():
                write(database, method, seed, right)
    _, hint = json.loads(succeeded(compare(tmp_path, "--by=method", "--format=json")).stdout)
    assert (hint["pairs"], hint["gain"]) == (2, pytest.approx(0.2))


def test_another_baseline_measure_and_format(study):
    table = succeeded(compare(study, "--by=arm", f"--against={NASTY}", "--format=markdown")).stdout.splitlines()
    assert table[2].startswith("| unset | 4 (3 paired) | 10.0 | 47.5 (-1.8 to 96.8) | -40.0 (-64.8 to -15.2) | 0.02 |")
    assert table[3].startswith("| \\_\\$\\\\oops\\$ \\|\\<b\\> | 3 |")
    rows = csv.DictReader(
        succeeded(compare(study, "--by=method", "--metric=entropy", "--format=csv")).stdout.splitlines()
    )
    assert [(row["mean"], row["p_value"]) for row in rows] == [("3.5", ""), ("3.0", "1.0")]


def test_runs_that_differ_in_a_second_setting_are_averaged_within_whole_seeds_or_told_apart(tmp_path):
    with closing(Database(parse_database_url(f"sqlite:///{tmp_path}/audit.db"))) as database:
        for seed, lr, right in [(0, 1e-5, 2), (0, 2e-5, 4), (1, 1e-5, 4), (1, 2e-5, 6), (2, 1e-5, 10)]:
            write(database, "grpo", seed, right, lr=lr)
    result = succeeded(compare(tmp_path, "--by=method", "--format=json"))
    assert json.loads(result.stdout)[0]["by_seed"] == pytest.approx({"0": 0.3, "1": 0.5})
    assert "the seed 2 of grpo is left out" in result.stderr
    assert "--by method,optimizer.lr tells them apart" in result.stderr
    apart = json.loads(succeeded(compare(tmp_path, "--by=optimizer.lr", "--against=2e-5", "--format=json")).stdout)
    assert [(row["optimizer.lr"], row["gain"]) for row in apart] == [("1e-05", pytest.approx(-0.2)), ("2e-05", None)]
    picked = json.loads(
        succeeded(compare(tmp_path, "--by=method", "--where=optimizer.lr=1e-5", "--format=json")).stdout
    )
    assert picked[0]["seeds"] == 3


def test_a_second_difference_is_named_and_neither_a_repeat_nor_sft_costs_a_figure(tmp_path):
    with closing(Database(parse_database_url(f"sqlite:///{tmp_path}/audit.db"))) as database:
        for method, seed, lr in [("grpo", 0, 1e-5), ("grpo", 1, 1e-5), ("sft", 0, 2e-5), ("sft", 1, 2e-5)]:
            write(database, method, seed, 4, lr=lr)
        assert "also differ in optimizer.lr, which" in succeeded(compare(tmp_path, "--by=method")).stderr
        write(database, "grpo", 0, 6)
    grpo, sft = json.loads(succeeded(compare(tmp_path, "--by=method", "--format=json")).stdout)
    assert grpo["by_seed"] == pytest.approx({"0": 0.5, "1": 0.4})
    assert (grpo["equal_tokens_mean"], sft["equal_tokens_mean"]) == (pytest.approx(0.45), None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--by=metod"], "did you mean method"),
        (["--by=method", "--against=dapo"], "the values are grpo, hint"),
        (["--by=method", "--metric=entrpy"], "did you mean entropy"),
        (["--by=method", "--where=method=dapo"], "no run with method=dapo has finished"),
    ],
)
def test_a_comparison_that_cannot_be_made_says_why(study, options, cause):
    assert cause in refusal(compare(study, *options))


def test_a_band_has_each_seeds_values_at_what_all_have_spent(study):
    with closing(Catalogue([str(study)])) as catalogue:
        arms = group_runs(catalogue.runs(), "method")
        places, values = over_seeds(arms["hint"], "held_out", "tokens")
        assert (places.tolist(), values.tolist()) == (
            [0, 200, 400],
            [[0.1, 0.3, 0.7], [0.1, 0.4, 0.9], [0.1, 0.3, 0.6]],
        )
        places, values = over_seeds(arms["hint"], "entropy", "time", window=2)
        assert (places.tolist(), values.tolist()) == ([20, 40], [[1, 1.5], [2, 2.5], [3, 3.5]])


def test_each_format_is_drawn_and_names_stay_text(study, tmp_path):
    def plot(name, *options):
        return hintrl("runs", "plot", "--db", study, "--by=arm", "-o", tmp_path / name, *options)

    for name, start in (("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")):
        succeeded(plot(name, "--x=tokens"))
        assert (tmp_path / name).read_bytes().startswith(start)
    succeeded(plot("a.svg", "--metric=test", "--metric=entropy", "--x=time"))
    texts = set(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())
    assert {f"{NASTY} (3)", "unset (4)", "test", "entropy", "minutes of training"} <= texts
    assert "Use .png, .pdf or .svg" in refusal(plot("a.jpg"))
    assert "cannot write" in refusal(plot("nowhere/a.png"), 1)


def test_a_setting_that_only_follows_the_seed_is_offered_last():
    runs = [
        SimpleNamespace(config=make_config(seed=seed, data__train=f"{seed}.jsonl", optimizer__lr=lr).public())
        for seed in (0, 1)
        for lr in (1e-5, 1e-4)
    ]
    assert varied_keys(runs) == ["optimizer.lr", "data.train"]
