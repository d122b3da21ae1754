"""The word-rule study: does a hint teach a real model more than a plain retry does?

The task was chosen because hints suit it. The claim under test is that `hint-pooled` beats both `grpo` and the pooled
retry on held-out words, without hints and after the last step, each at p < 0.05 by a two-sided paired t-test over
SEEDS. The other comparisons are secondary. Seeds 0 to 2 shaped the settings, so they are not among SEEDS.

The pairs are from Todd et al., "Function Vectors in Large Language Models". Run it again to continue.
"""

import json
import random
from pathlib import Path

from common import public_data
from study import POOLED_RETRY, compare_arms, method_arms, plot_arms, study_options, sweep

CONFIG = Path(__file__).with_name("word_rules.toml")
SEEDS = "10-15"
ARMS = method_arms("grpo") | POOLED_RETRY | method_arms("hint hint-pooled hint-distil")
HINTS = {
    "present-past": "Give the past tense.",
    "singular-plural": "Give the plural.",
    "country-capital": "Give the capital.",
    "antonym": "Give the opposite.",
}
TEST_WORDS, TRAINING_WORDS = 40, 100

Pair = tuple[str, str]


def pairs_of(rule: str, rng: random.Random) -> list[Pair]:
    """Returns the rule's alphabetic pairs, shuffled. No word is in two pairs, so no test pair is learnt backwards."""
    published = json.loads((public_data() / "word_rules" / f"{rule}.json").read_text())
    rng.shuffle(published)
    pairs, seen = [], set()
    for row in published:
        words = {row["input"].lower(), row["output"].lower()}
        if len(words) == 2 and all(map(str.isalpha, words)) and not words & seen:
            pairs.append((row["input"], row["output"]))
            seen |= words
    return pairs


def problem(pair: Pair, training: list[Pair], hint: str, rng: random.Random) -> dict[str, str]:
    shown = ", ".join(f"{a} -> {b}" for a, b in rng.sample([each for each in training if each != pair], 2))
    return {"question": f"{shown}. Next: {pair[0]}", "answer": pair[1], "hint": hint}


def write_data(folder: Path) -> None:
    rng, sides = random.Random(0), {"train": [], "test": []}
    for rule, hint in HINTS.items():
        pairs = pairs_of(rule, rng)
        test, training = pairs[:TEST_WORDS], pairs[TEST_WORDS : TEST_WORDS + TRAINING_WORDS]
        sides["train"] += [problem(pair, training, hint, rng) for pair in training]
        sides["test"] += [problem(pair, training, hint, rng) for pair in test]
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in sides.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def main() -> None:
    options = study_options(__doc__, "runs/word-rules", SEEDS, ARMS).parse_args()
    write_data(folder := options.output.absolute())
    sweep(CONFIG, folder, ARMS, options, f"data.train={folder / 'train.jsonl'}", f"data.eval={folder / 'test.jsonl'}")
    for control in ("grpo", "retry-pooled", "hint"):
        if control in (options.arms or ARMS):
            compare_arms(folder, f"--against={control}")
    plot_arms(folder, "--x=tokens")


if __name__ == "__main__":
    main()
