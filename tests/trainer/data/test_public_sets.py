import json
from collections import defaultdict

import pytest

from hintrl.data.overlap import deduplicate
from hintrl.data.reader import read_problems
from hintrl_client import problem_id
from tests.support.grading import boxed, statuses
from tests.support.processes import hintrl
from tests.support.public import SETS, raw_rows


@pytest.mark.parametrize("name", SETS)
def test_every_set_loads_whole_with_its_golds_and_each_gold_matches_itself(shared, reward_url, name):
    rows, problems = raw_rows(shared / "data" / name), read_problems(str(shared / "data" / name))
    assert len(problems) == len(rows)
    assert {problem.kind for problem in problems} == {"choice" if name.startswith(("arc", "mmlu")) else "math"}
    assert not any("Answer: $Answer" in p.question or "on its own line" in p.question for p in problems)
    if gold := SETS[name]:
        assert [problem.answer.strip("$ ") for problem in problems] == [gold(row).strip("$ \n") for row in rows]
    items = [boxed(p.answer, gold(row) if gold else p.answer, p.kind) for p, row in zip(problems, rows, strict=True)]
    assert set(statuses(reward_url, items)) == {"correct"}


def test_two_copies_of_a_set_in_different_layouts_agree(shared, reward_url):
    def read(name):
        return read_problems(str(shared / "data" / name))

    assert set(read("arc_challenge/ARC-Challenge-Test.jsonl")) <= set(read("arc_challenge/valid.arc_c.parquet"))
    pairs = zip(read("minerva/test.jsonl"), read("minerva/test_with_solutions.jsonl"), strict=True)
    assert set(statuses(reward_url, [boxed(one.answer, two.answer) for one, two in pairs])) == {"correct"}
    wrapped = shared / "data/aime24/aime-2024.verl.parquet"
    bare = {row["extra_info"]["raw_problem"].strip() for row in raw_rows(wrapped)}
    assert {problem.question for problem in deduplicate(read(wrapped))} == bare


def test_check_finds_dapos_conflicts_and_the_test_problems_in_it(shared):
    data = shared / "data"
    tests = [data / f"{name}/test.jsonl" for name in ("math500", "olympiadbench", "minerva")]
    result = hintrl("data", "check", data / "dapo/dapo-math-17k.parquet", "--against", *tests, "--format", "json")
    findings = json.loads(result.stdout)
    assert result.returncode == 1
    rows = raw_rows(data / "dapo/dapo-math-17k.parquet")

    def conflicting(key):
        groups = defaultdict(dict)
        for number, row in enumerate(rows, 1):
            groups[key(row["prompt"][0]["content"])].setdefault(row["reward_model"]["ground_truth"], number)
        return {min(answers.values()) for answers in groups.values() if len(answers) > 1}

    # Five more pairs differ only in white space, which is no part of a problem's id.
    assert (len(conflicting(str)), len(conflicting(problem_id))) == (7, 12)
    assert {finding["row"] for finding in findings if finding["finding"] == "conflicts"} == conflicting(problem_id)
    counts = [sum(finding["detail"].startswith(str(test)) for finding in findings) for test in tests]
    assert (counts[0] >= 7, counts[1] >= 10, counts[2]) == (True, True, 0)
