"""Files past a limit are refused with a message, and in little memory."""

import gzip
import json
import resource
import subprocess
import sys

import pytest

from hintrl.data.files.limits import MAX_ROW
from hintrl_client import InputError
from tests.support.reading import golds, parquet

ROW = '{"question": "Q", "answer": 1}\n'
READ = """
import sys
from hintrl.data.reader import InputError, read_problems
for name in sys.argv[1:]:
    try:
        read_problems(name)
    except InputError as error:
        print(error)
"""


def test_a_line_of_4_gb_is_refused_under_a_cap_on_memory(tmp_path):
    starts = {"a.jsonl": ROW + '{"question": "', "b.json": '[{"question": "', "c.csv": "question,answer\n"}
    for name, start in starts.items():
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(start.encode()) + gzip.compress(b"a" * 2**22) * 2**10)
        with (tmp_path / name).open("wb") as file:
            file.write(start.encode() + b"a" * 2**23)
            file.truncate(2**32)  # a hole, which takes no disk

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))

    files = sorted(tmp_path.iterdir())
    result = subprocess.run([sys.executable, "-c", READ, *files], preexec_fn=cap, capture_output=True, text=True)
    assert result.stderr == ""
    assert result.stdout.count("limit of 16 MB for a row") == result.stdout.count("over 200 times its size") == 3


def test_a_row_past_the_limit_can_be_skipped_and_a_long_document_on_one_line_is_read(reader):
    long = {"question": "a" * MAX_ROW, "answer": "2"}
    assert golds(reader.file("a.jsonl", ROW + json.dumps(long) + "\n" + ROW, skip_broken=True)) == ["1", "1"]
    assert golds(reader.file("a.jsonl", json.dumps(long) + "\n" + 2 * ROW, skip_broken=True)) == ["1", "1"]
    assert len(reader.file("a.json", json.dumps([{"question": "a" * 2**20, "answer": 1}] * 17))) == 17


@pytest.mark.parametrize(
    ("size", "message"), [(MAX_ROW + 1, "row 1: it is longer than the limit"), (5 * MAX_ROW, "over 200 times its size")]
)
def test_a_huge_cell_in_parquet_is_refused(reader, size, message):
    with pytest.raises(InputError, match=message):
        reader.file("a.parquet", parquet([{"question": "a" * size, "answer": "1"}], compression="zstd"))


@pytest.mark.parametrize("depth", [200, 900, 100_000])
@pytest.mark.parametrize("column", ["answer", "question", "hint", "options", "other"])
def test_deep_nesting_is_a_broken_row(reader, column, depth):
    row = {"question": "Q", "answer": 1} | {column: "NESTED"}
    line = json.dumps(row).replace('"NESTED"', "[" * depth + "]" * depth)
    with pytest.raises(InputError, match=r"row 2: (it is nested too deeply|its \w+ (is a|are not a) list)"):
        reader.file("a.jsonl", ROW + line)
