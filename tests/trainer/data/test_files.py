"""One set of problems, saved in many ways, and files that are broken."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pytest

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.reader import read_problems
from hintrl.records.problem import Problem
from hintrl_client import InputError
from tests.support.reading import parquet

ROWS = [
    {"question": 'Is "é, ü; 中" odd?\nSay so.', "answer": "025", "hint": "Look."},
    {"question": "What is $\\frac{1}{2} \\times 1$?", "answer": "\\frac12", "hint": ""},
    {"question": "NA", "answer": "None", "hint": ""},
    {"question": "Which\u2028two?", "answer": "1,2", "hint": ""},
    {"question": "How long?", "answer": "1.50", "hint": ""},
]
PROBLEMS = [Problem(row["question"], row["answer"], hint=row["hint"] or None) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def delimited(header=tuple(ROWS[0]), **options):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows([header, *(row.values() for row in ROWS)])
    return text.getvalue()


TEXTS = {
    "a.jsonl": LINES,
    "blank lines.jsonl": "\n" + LINES.replace("}\n", "}\n \n").rstrip(),
    "lines.json": LINES,
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "row a line.json": "[\n" + LINES.rstrip().replace("}\n", "},\n") + "\n]",
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "pandas.json": json.dumps({key: {str(i): row[key] for i, row in enumerate(ROWS)} for key in ROWS[0]}),
    "jq.jsonl": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "a.csv": delimited(),
    "quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "semicolons.csv": delimited(delimiter=";"),
    "sep.csv": "sep=;\n" + delimited(delimiter=";"),
    "a.tsv": delimited(delimiter="\t"),
    "tabs.txt": delimited(delimiter="\t"),
    "headers.csv": delimited([" Question ", "ANSWER", "Abstract Hint"]),
    "title.csv": "My problems, with question and answer,,\n,,\n\n" + delimited() + ",,\n\n",
    "no ending": delimited(),
}
SAVINGS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 unmarked": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_problems(str(tmp_path / name), ReaderConfig(**settings))

    return write_and_read


@pytest.mark.parametrize("name", TEXTS)
def test_every_way_of_saving_reads_the_same(read, name):
    assert {way: read(name, save(TEXTS[name])) for way, save in SAVINGS.items()} == dict.fromkeys(SAVINGS, PROBLEMS)


def test_parquet_reads_the_same_and_keeps_the_digits_of_floats(read):
    assert read("a.parquet", parquet(ROWS)) == read("a.parquet.gz", gzip.compress(parquet(ROWS))) == PROBLEMS
    table = pa.table({"question": ["a", "b"], "answer": pa.array([0.1, 145], pa.float32())})
    assert [problem.answer for problem in read("floats.parquet", parquet(table))] == ["0.1", "145"]


def test_json_numbers_keep_their_digits(read):
    numbers = {"145.0": "145", "0": "0", "1.50": "1.50", "4.5e33": "4.5e33", "9" * 30: "9" * 30}
    text = "".join(f'{{"question": "Q", "answer": {number}}}\n' for number in numbers)
    assert [problem.answer for problem in read("a.jsonl", text)] == list(numbers.values())


def test_latex_that_json_ate_is_restored_with_a_warning_and_real_tabs_stay(read, caplog):
    eaten = r"\frac{1}{2} \times \beta \neq 0 \text{ m} \right) \theta \tan x \to 2 \tau"
    text = '{"question": "a\\treturn$$\\nu=1\\nequal\\r\\nb \\fve", "answer": "1"}\n'
    text += f'{{"question": "Q", "answer": "{eaten}"}}\n'
    plain, mended = read("a.jsonl", text)
    assert (plain.question, mended.answer) == ("a\treturn$$\nu=1\nequal\nb \fve", eaten)
    assert "in 1 rows" in caplog.text
    assert "row 2: \\frac" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", LINES + '{"question": "Q", "answer": "\\sqrt2"}', "row 6: it is not valid JSON .* doubled"),
        ("a.jsonl", '{"question": "Q"\n' + LINES, "row 1: it is not valid JSON"),
        (
            "a.jsonl",
            LINES + '{"question": "Q", "answer": null}\n[1]',
            "row 6: it has no answer; row 7: it is not a JSON",
        ),
        ("a.jsonl", LINES + '{"question": " ", "answer": 1}', "row 6: it has no question"),
        ("a.jsonl", LINES + '{"question": "Q", "answer": 1, "answer": 2}', "row 6: the key 'answer' is there twice"),
        ("a.jsonl", LINES + '{"question": "Q", "answer": {"a": 1}}', "row 6: its answer is a mapping"),
        ("a.jsonl", LINES + '{"question": "Q", "answer": NaN}', "row 6: it has no answer"),
        ("a.jsonl", '{"problem": "P", "question": "Q", "answer": 1}', "row 1: its problem and question differ"),
        ("a.json", json.dumps(ROWS, indent=1)[:-20], r"row 2\d: it is not valid JSON"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), "several lists"),
        ("a.json", "[]", "holds no problems"),
        ("a.csv", "", "holds no problems"),
        ("a.csv", "question,answer\n", "holds no problems"),
        ("a.csv", "task,result\nQ,1\n", r"row 2: none of its columns \('task', 'result'\) .* --column question=NAME"),
        ("a.csv", "question,answer\nQ,1\nAdd 1, 2,3\n", "row 3: it has more cells"),
        ("a.csv", "question,answer\nQ,1\nQ\n", "row 3: it has no answer"),
        ("a.csv", 'question,answer\nQ,1\n"Open,2\nR,3\n', "row 3: its quotes do not pair up"),
        ("a.csv", "question,answer,answer\nQ,1,2\n", "two columns are named 'answer'"),
        ("a.csv", "question,answer,Answer\nQ,1,2\n", "differ only in spelling"),
        ("a.csv", "question,answer\nQ,2-Jan\n", "row 2: .* garbled by a spreadsheet"),
        ("a.csv", "question;answer\nQ;7\nR;3,5\n", "row 3: its answer 3,5 may have a decimal comma"),
        ("a.csv", "question,answer\nСколько будет два плюс два?,4\n".encode("cp1251"), "is not text in .* --encoding"),
        ("a.csv", b"PK\x03\x04", "save it as CSV"),
        ("a.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-20], "damaged gzip"),
        ("a.parquet", parquet(ROWS)[:-20], "damaged Parquet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_broken_or_ambiguous_is_named_with_file_and_row(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_settings_settle_what_a_file_leaves_open(read, caplog):
    text = "question;answer\nQ;3,5\nR;1.234,5\n"
    assert [problem.answer for problem in read("a.csv", text, decimal_mark=",")] == ["3.5", "1234.5"]
    assert read("a.csv", text, decimal_mark=".")[0].answer == "3,5"
    assert read("a.jsonl", LINES + "oops\n", skip_broken=True) == PROBLEMS
    assert "1 broken rows are left out" in caplog.text
