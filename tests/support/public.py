"""The public problem sets: each one's rows, and how to get its golds without hintrl's reader."""

import json

import pyarrow.parquet as pq


def _verl(row):
    return row["reward_model"]["ground_truth"]


def _gsm8k(row):
    return row["answer"].split("#### ")[1].replace(",", "")


SETS = {
    "math500/test.jsonl": lambda row: row["answer"],
    "aime24/test.jsonl": lambda row: row["answer"],
    "aime24/aime-2024.verl.parquet": _verl,
    "aime25/test.verl.parquet": _verl,
    "minerva/test.jsonl": lambda row: row["answer"],
    "minerva/test_with_solutions.jsonl": None,
    "olympiadbench/test.jsonl": lambda row: row["final_answer"][0],
    "gsm8k/test.jsonl": _gsm8k,
    "gsm8k/train_first2000.jsonl": _gsm8k,
    "dapo/dapo-math-17k.parquet": _verl,
    "arc_challenge/valid.arc_c.parquet": lambda row: _verl(row).translate(str.maketrans("1234", "ABCD")),
    "arc_challenge/ARC-Challenge-Test.jsonl": lambda row: row["answerKey"],
    "svamp/test.jsonl": lambda row: repr(row["Answer"]).removesuffix(".0"),
    "mawps/test.jsonl": lambda row: repr(row["target"]).removesuffix(".0"),
    "mmlu_pro/test_every20th.jsonl": lambda row: row["answer"],
}


def raw_rows(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    return [json.loads(line) for line in path.read_text().split("\n") if line]
