import pytest

from hintrl.config.data_settings import DataConfig
from hintrl.config.loading import load_config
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


def test_several_files_mix_and_a_repeat_across_them_counts_once(tmp_path, caplog):
    sums = write_jsonl(tmp_path / "sums.jsonl", ROWS[:2])
    words = write_jsonl(tmp_path / "words.jsonl", [ROWS[1] | {"hint": "Add."}, ROWS[0] | {"kind": "text"}])
    code = write_jsonl(tmp_path / "code.jsonl", [{"question": "Write f.", "tests": ["assert f()"]}])
    problems, _ = load_run_data(DataConfig(train=[str(sums), str(words), str(code)]), evaluating=False)
    assert [(problem.source, problem.kind, problem.hint) for problem in problems] == [
        (f"{sums}, row 1", "math", None),
        (f"{sums}, row 2", "math", "Add."),
        (f"{words}, row 2", "text", None),
        (f"{code}, row 1", "code", None),
    ]
    assert not caplog.text


def test_a_named_column_applies_to_the_files_that_have_it_and_one_must(tmp_path):
    rows = ([ROWS[0]], [{"question": "Q", "result": "2"}])
    files = [str(write_jsonl(tmp_path / f"{number}.jsonl", each)) for number, each in enumerate(rows)]
    problems, _ = load_run_data(DataConfig(train=files, columns={"answer": "result"}), evaluating=False)
    assert [problem.answer for problem in problems] == ["1", "2"]
    with pytest.raises(InputError, match=r"data.columns.hint is 'tip', and none of"):
        load_run_data(DataConfig(train=files, columns={"answer": "result", "hint": "tip"}), evaluating=False)


def test_a_configs_training_files_and_their_splits_are_found_beside_it(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [ROWS[0] | {"split": "train"}, ROWS[1] | {"split": "Test"}])
    write_jsonl(tmp_path / "b.jsonl", [ROWS[2]])
    text = (
        'model.name = "m"\noutput = "o"\nsteps = 1\n[data]\ntrain = ["a.jsonl@train", "b.jsonl"]\neval = "a.jsonl@test"'
    )
    (path := tmp_path / "run.toml").write_text(text)
    problems, (test,) = load_run_data(load_config(path).data, evaluating=True)
    assert [problem.question for problem in [*problems, *test.problems]] == ["Problem 0?", "Problem 2?", "Problem 1?"]
    assert load_config(path, ["data.train=2024"]).public()["data"]["train"] == "2024"
    for bad in ("[]", "['a', 1]", "''"):
        with pytest.raises(InputError, match=r"data.train should be the name of a file"):
            load_config(path, [f"data.train={bad}"])


def test_rows_that_differ_in_graded_columns_are_kept_apart_with_a_warning(tmp_path, caplog):
    def kept(rows):
        config = DataConfig(train=str(write_jsonl(tmp_path / "a.jsonl", rows))).for_grading(function=True)
        return [problem.extra for problem in load_run_data(config, evaluating=False)[0]]

    assert kept([ROWS[0] | {"meta": {"index": number}} for number in range(3)]) == [{"meta": {"index": 0}}]
    assert not caplog.text
    assert kept([ROWS[0] | {"key": number} for number in (1, 2, 1)]) == [{"key": 1}, {"key": 2}]
    assert kept([{"question": "Solve it.", "id": number} for number in (1, 2, 2)]) == [{"id": 1}, {"id": 2}]
    assert "share its question, id and hints" in caplog.text
    assert "row 2 does from row 1 in id" in caplog.text
    assert "more than one answer" not in caplog.text


def test_code_is_a_repeat_only_with_the_same_tests(tmp_path):
    rows = [{"question": "Write f.", "tests": [f"assert f({n})"], "note": note} for n in (1, 2) for note in "ab"]
    assert [problem.row for problem in selected(tmp_path, rows)[0]] == [1, 3]
