"""What a row holds besides its question: earlier turns, and other columns."""

import datetime
import json
from decimal import Decimal

import pyarrow as pa
import pytest

from hintrl.config.data_settings import DataConfig
from hintrl.data.overlap import deduplicate, overlaps
from hintrl.data.selection import load_run_data
from hintrl.records.problem import Turn
from hintrl_client import InputError, problem_id
from tests.support.reading import parquet
from tests.support.runs import write_jsonl

MODULO = Turn("system", "Give every result modulo 7.")


def chat(*turns):
    return {"prompt": [{"role": role, "content": content} for role, content in turns], "answer": "5"}


def test_system_turns_and_earlier_turns_are_kept_and_tell_problems_apart(reader):
    binary, decimal = reader.case("system-turns-differ.jsonl")
    assert (binary.question, binary.earlier_turns) == ("2+3?", (("system", "Answer in base 2."),))
    assert len({binary.id, decimal.id, problem_id("2+3?")}) == 3
    assert reader.case("system-turn-holds-the-task.jsonl")[0].earlier_turns == (MODULO,)
    (doubled,) = reader.case("two-user-turns.jsonl")
    assert (doubled.question, doubled.earlier_turns) == ("And doubled?", (("user", "What is 2+3?"), ("assistant", "5")))


@pytest.mark.parametrize(
    "row",
    [
        chat(("developer", MODULO.content), ("user", "1?"), ("assistant", "1"), ("user", "Q"), ("assistant", "5")),
        {
            "system": MODULO.content,
            "conversations": [
                {"from": who, "value": text} for who, text in [("human", "1?"), ("gpt", "1"), ("human", "Q")]
            ],
            "answer": "5",
        },
        {"system_prompt": MODULO.content, "history": [["1?", "1"]], "instruction": "Q", "answer": "5"},
    ],
)
def test_other_layouts_of_a_conversation_read_the_same(reader, row):
    (problem,) = reader.rows(row)
    assert (problem.question, problem.extra) == ("Q", {})
    assert problem.earlier_turns == (MODULO, ("user", "1?"), ("assistant", "1"))


def test_what_is_no_turn_of_the_problem_leaves_its_id_alone(reader):
    instruction = "Please reason step by step, and put your final answer within \\boxed{}."
    rows = [chat(("system", text), ("user", "Q")) for text in ("", instruction)]
    rows += [
        chat(("user", "Q"), ("assistant", "5")),
        {"question": "Q", "answer": "5", "system": "metric", "history": 3},
    ]
    assert {problem.id for problem in reader.rows(*rows)} == {problem_id("Q")}
    with pytest.raises(InputError, match="row 1: it has a turn of 'tool'"):
        reader.rows(chat(("tool", "7"), ("user", "Q")))


def test_one_system_text_in_every_row_of_a_longer_file_is_left_out_unless_it_is_asked_for(reader, caplog):
    rows = [chat(MODULO, ("user", f"Q{number}")) for number in range(5)]
    assert [problem.id for problem in reader.rows(*rows)] == [problem_id(f"Q{number}") for number in range(5)]
    assert "modulo 7.'. If the problems need it, keep it with --keep-system" in caplog.text
    kept = reader.rows(*rows, keep_system=True)
    assert {problem.earlier_turns for problem in kept} == {(MODULO,)}
    assert reader.rows(*(problem.as_row() for problem in kept)) == kept
    assert reader.rows(*rows, chat(("user", "Q")))[:5] == kept


def test_overlap_looks_at_the_whole_dialogue_and_not_at_system_turns(reader):
    one, other, plain, told = reader.rows(
        chat(("user", "2+3?"), ("user", "Doubled?")),
        chat(("user", "4+4?"), ("user", "Doubled?")),
        chat(("user", "Q")),
        chat(MODULO, ("user", "Q")),
    )
    assert overlaps([one, told], [other, plain]) == [(told, plain)]


def test_other_columns_keep_their_json_types(reader):
    assert reader.case("countdown.jsonl")[0].extra == {"nums": [13, 14, 2]}
    extra = {"n": 2, "x": 2.0, "text": "2", "ok": True, "none": None, "deep": {"list": [0.1, {"k": -3}]}}
    row = {"question": "Q", "answer": "1"} | extra
    for (problem,) in (reader.rows(row), reader.file("a.parquet", parquet([row | {"deep": {"list": [0.1]}}]))):
        assert json.dumps(problem.extra | {"deep": extra["deep"]}) == json.dumps(extra)
    assert json.dumps(reader.rows(row)[0].extra) == json.dumps(extra)
    assert reader.file("a.csv", ",question,answer,n,n\n0,Q,1,025,7")[0].extra == {
        "column 1": "0",
        "column 4": "025",
        "n": "7",
    }


def test_arrows_types_become_jsons_and_binary_columns_are_left_out(reader, caplog):
    columns = {
        "short": pa.array([[0.1, float("nan")]], pa.list_(pa.float32())),
        "day": [datetime.date(2024, 3, 5)],
        "price": [Decimal("1.50")],
        "image": [{"bytes": b"\x89PNG", "path": "a.png"}],
    }
    (problem,) = reader.file("a.parquet", parquet(pa.table({"question": ["Q"], "answer": [1]} | columns)))
    assert problem.extra == {"short": [0.1, None], "day": "2024-03-05", "price": 1.5}
    assert "image hold binary data" in caplog.text


def test_other_columns_survive_being_written_whatever_their_names(reader):
    others = {"id": 7, "final_answer": "9", "kind": "algebra", "nums": [1, 2], "meta": {"gold": 4, "by": "x"}}
    problems = reader.rows({"question": "Q"} | others, columns={"answer": "meta.gold"})
    problems += reader.rows({"question": "Q", "options": ["x", "y"], "answer": "B", "a": 1, "b": 2})
    assert (problems[0].answer, problems[0].extra, problems[0].as_row()["nums"]) == ("4", others, [1, 2])
    again = reader.rows(*(problem.as_row() for problem in problems))
    assert (again, [problem.extra for problem in again]) == (problems, [others, {"a": 1, "b": 2}])


def test_rows_that_differ_in_an_index_are_repeats_and_keep_it(reader, tmp_path, caplog):
    rows = [{"question": "Q", "answer": "1", "extra_info": {"index": n}, "data_source": "ab"[n]} for n in (0, 1)]
    assert [problem.extra["extra_info"] for problem in reader.rows(*rows)] == [{"index": 0}, {"index": 1}]
    (problem,), _ = load_run_data(DataConfig(train=str(write_jsonl(tmp_path / "a.jsonl", rows))), evaluating=False)
    assert problem.extra == {"extra_info": {"index": 0}, "data_source": "a"}
    assert not caplog.text


def test_repeats_that_differ_in_real_data_are_reported_with_a_way_to_show_it(reader, tmp_path, caplog):
    rows = [{"question": "Make 6 from", "nums": nums, "target": 6} for nums in ([2, 3], [1, 5])]
    load_run_data(DataConfig(train=str(write_jsonl(tmp_path / "a.jsonl", rows))), evaluating=False)
    assert "row 2 does from row 1 in nums" in caplog.text
    shown = deduplicate(reader.rows(*rows, columns={"question": "question+nums"}))
    assert [(problem.question, problem.extra) for problem in shown] == [
        ("Make 6 from [2, 3]", {"nums": [2, 3]}),
        ("Make 6 from [1, 5]", {"nums": [1, 5]}),
    ]


def test_an_empty_column_without_a_name_is_left_out_wherever_it_stands(reader):
    (problem,) = reader.rows({"question": "Q", "answer": 1, "2": "", "other_columns": {"1": None, "id": 7}})
    assert problem.extra == {"id": 7}
