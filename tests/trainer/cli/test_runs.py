import csv
import io
import json

import pyarrow.parquet as pq
import pytest

from hintrl.data.reader import read_problems
from tests.support import history
from tests.support.processes import hintrl, refusal, succeeded


def runs(*arguments):
    return succeeded(hintrl("runs", *arguments)).stdout


def test_list_show_and_compare(database_url):
    history.write(database_url)
    history.write(database_url, "cut", [{history.EASY: ["1ccc"]}], held_out=("12", "11"), seed=5)
    listed = json.loads(runs("list", "--db", database_url, "--format=json"))
    assert [(r["name"], r["steps"], r["reward"], r["held_out"]) for r in listed] == [
        ("cut", 1, 0.25, 1),
        ("story", 3, 0.5, 0.5),
    ]
    assert "75% are cut off. Raise rollout.max_tokens" in " ".join(runs("show", "--db", database_url).split())
    shown = json.loads(runs("show", listed[1]["key"], "--db", database_url, "--format=json"))
    assert (shown["name"], shown["environments"][0]["packages"]["math-verify"][:2]) == ("story", "0.")
    compared = {
        r.pop("what"): r for r in json.loads(runs("compare", "story", "2", "--db", database_url, "--format=json"))
    }
    assert (compared["seed"], compared["valid_samples"]) == ({"story": 0, "cut": 5}, {"story": 24, "cut": 4})
    assert "optimizer.lr" not in compared


def test_a_folder_of_runs_is_read_as_one_and_a_broken_neighbour_hides_none(tmp_path):
    assert "there is no run here" in refusal(hintrl("runs", "list", "--db", tmp_path))
    for name in ("a", "b", "broken"):
        (tmp_path / name).mkdir()
    for name in "ab":
        history.write(f"sqlite:///{tmp_path}/{name}/audit.db", name)
    (tmp_path / "broken" / "audit.db").write_text("no database" * 100)
    result = succeeded(hintrl("runs", "compare", "--db", tmp_path, "--format=csv"))
    assert result.stdout.startswith("what,a,b")
    assert "broken/audit.db" in result.stderr
    assert "2 runs are called '1'" in refusal(hintrl("runs", "show", "1", "--db", tmp_path))
    assert "there is no run 'c'" in refusal(hintrl("runs", "show", "c", "--db", tmp_path))


def test_the_three_formats_hold_the_same_rollouts(database_url, tmp_path):
    history.write(database_url)
    lines = list(map(json.loads, runs("export", "--db", database_url).splitlines()))
    runs("export", "--db", database_url, "-o", tmp_path / "out.parquet")
    cells = list(csv.DictReader(io.StringIO(runs("export", "--db", database_url, "--format=csv"))))

    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == lines
    assert len(cells) == len(lines) == 48
    assert (lines[8]["used"], lines[8]["hint"], lines[-1]["question"]) == (
        True,
        history.LEARNT.hint,
        history.LEARNT.question,
    )
    assert float(cells[2]["advantage"]) == lines[2]["advantage"] < 0
    assert cells[12]["question"] == "'" + history.WRONG_GOLD.question
    assert not any(cell.startswith("=") for row in cells for cell in row.values())


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet", "jsonl.gz"])
def test_the_sft_set_is_the_rescued_answers_without_hints_and_can_be_trained_on(tmp_path, ending):
    url = history.write(f"sqlite:///{tmp_path}/audit.db")
    runs("export", "--db", url, "--rows=sft", "-o", file := tmp_path / f"sft.{ending}")
    (problem,) = read_problems(str(file))
    assert (problem.id, problem.solution, problem.hint) == (history.LEARNT.id, "So é \\boxed{1}", None)


def test_every_other_table_exports_and_a_bad_target_is_refused(tmp_path):
    url = history.write(f"sqlite:///{tmp_path}/audit.db")
    for rows, column in {
        "groups": "policy_prompt",
        "metrics": "value",
        "evaluations": "metric",
        "samples": "item",
    }.items():
        runs("export", "--db", url, "--rows", rows, "-o", tmp_path / "out.parquet")
        assert len(pq.read_table(tmp_path / "out.parquet")[column]) >= 4
    assert "names no format" in refusal(hintrl("runs", "export", "--db", url, "-o", tmp_path / "out.xlsx"))
    assert "audit itself" in refusal(hintrl("runs", "export", "--db", url, "--format=csv", "-o", tmp_path / "audit.db"))
