import pytest

from hintrl.config.data_settings import DataConfig
from hintrl.data.overlap import overlaps
from hintrl.data.selection import load_run_data
from hintrl.records.problem import Problem
from hintrl_client import InputError
from tests.support.runs import write_jsonl

ROWS = [{"question": f"Problem {n}?", "answer": "1"} for n in range(50)]
STORY = (
    "A tank holds 40 litres and loses 3 litres in every hour through a crack. What share of it is left after 5 hours?"
)


def selected(tmp_path, rows, **settings):
    return load_run_data(DataConfig(train=str(write_jsonl(tmp_path / "a.jsonl", rows)), **settings), evaluating=True)


def test_the_holdout_is_seeded_disjoint_and_independent_of_order(tmp_path):
    def held(rows, **settings):
        train, (test,) = selected(tmp_path, rows, **settings)
        assert len(train) + len(test.problems) == len(rows)
        assert not overlaps(train, test.problems)
        return {problem.question for problem in test.problems}

    assert len(held(ROWS, holdout=0.2)) == 10
    assert held(ROWS, holdout=0.2) == held(ROWS[::-1], holdout=10) != held(ROWS, holdout=10, holdout_seed=1)
    assert len(held(ROWS + [{"question": f"problem ${n}$.", "answer": "1"} for n in range(50)], holdout=10)) == 20
    with pytest.raises(InputError, match="leaves none"):
        held(ROWS, holdout=50)


def test_repeats_count_once_and_keep_any_hint(tmp_path, caplog):
    caplog.set_level("INFO")
    rows = [ROWS[0], ROWS[0] | {"hint": "Add."}, ROWS[0] | {"answer": "2"}]
    assert selected(tmp_path, rows)[0] == [Problem("Problem 0?", "1", hint="Add."), Problem("Problem 0?", "2")]
    assert "1 repeated rows are left out" in caplog.text
    assert "1 questions have more than one answer" in caplog.text
    assert len(selected(tmp_path, rows, keep_repeats=True)[0]) == 3


def test_overlap_with_the_evaluation_data_is_a_warning(tmp_path, caplog):
    selected(tmp_path, ROWS[:30], eval=str(write_jsonl(tmp_path / "test.jsonl", ROWS[30:])))
    assert not caplog.text
    selected(tmp_path, ROWS[:32], eval=str(tmp_path / "test.jsonl"))
    assert "2 problems of" in caplog.text
    assert "test.jsonl, row 1 is" in caplog.text


@pytest.mark.parametrize(
    ("question", "found"),
    [
        (STORY.upper().replace("40", "$40$"), True),
        (STORY + " The answer is m/n; give m + n.", True),
        (STORY.replace("5 hours", "6 hours"), False),
        ("A tank holds 40 litres and loses 3 litres in every hour. When is it empty, and is 5 prime?", False),
    ],
)
def test_overlap_sees_through_typesetting_but_not_through_other_numbers(question, found):
    assert bool(overlaps([Problem(question, "1")], [Problem(STORY, "5/8")])) == found
