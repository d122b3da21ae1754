import json
import re
from pathlib import Path

from examples.arithmetic.generate import splits
from hintrl.config.loading import load_config
from hintrl.data.reader import read_problems
from hintrl_client import HintClient

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_bundled_files_are_what_the_generator_writes():
    for name, rows in splits().items():
        lines = (EXAMPLES / "arithmetic" / f"{name}.jsonl").read_text().splitlines()
        assert list(map(json.loads, lines)) == rows


def test_every_solution_computes_its_answer_from_the_questions_numbers():
    rows = [row for split in splits().values() for row in split]
    assert len({row["question"] for row in rows}) == len(rows) == 392
    for row in rows:
        working, result = re.search(r": ([-+*/\d ]+) = (\d+)\.", row["solution"]).groups()
        assert eval(working) == int(result) == int(row["answer"])
        assert sorted(re.findall(r"\d+", working)) == sorted(re.findall(r"\d+", row["question"]))


def test_no_bundled_hint_gives_its_answer_away(hints_url):
    problems = read_problems(load_config(EXAMPLES / "quickstart.toml").data.train)
    results = HintClient(hints_url).put({"question": p.question, "answer": p.answer, "hint": p.hint} for p in problems)
    assert [result.status for result in results] == ["stored"] * 294
