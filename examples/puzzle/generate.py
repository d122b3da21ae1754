"""Writes train.jsonl and test.jsonl beside this file. The wording is model-written, and the numbers are seeded."""

import json
import random
from itertools import combinations
from pathlib import Path

HINTS = {
    "+": "The target is a sum, so add.",
    "-": "The target is a difference, so subtract.",
    "*": "The target is a product, so multiply.",
}


def puzzle(numbers: tuple[int, ...], rng: random.Random) -> dict[str, object]:
    """Returns a puzzle whose target is none of its numbers."""
    target = numbers[0]
    while target in numbers:
        small, large = sorted(rng.sample(numbers, 2))
        sign, target = rng.choice([("+", large + small), ("-", large - small), ("*", large * small)])
    shuffled = rng.sample(numbers, len(numbers))
    question = f"Make {target} from two of the numbers {', '.join(map(str, shuffled))}."
    return {"question": question, "numbers": shuffled, "goal": target, "hint": HINTS[sign]}


def splits() -> dict[str, list[dict[str, object]]]:
    """No test puzzle has the numbers of a training puzzle."""
    rng = random.Random(0)
    triples = list(combinations(range(2, 14), 3))
    rows = [puzzle(numbers, rng) for numbers in rng.sample(triples, len(triples))]
    return {"train": rows[48:], "test": rows[:48]}


if __name__ == "__main__":
    for name, rows in splits().items():
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
