"""The SVAMP study's tables, from its audits."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from svamp_data import Row

from hintrl.audit.query import locate, query

RESAMPLES = 10_000

_ANSWERS = """SELECT problem_id, reward, completion, extracted FROM evaluation_samples
    WHERE run_id = (SELECT max(id) FROM runs)"""
_RATES = """SELECT sum(m.value * h.value) / sum(h.value) FROM metrics m JOIN metrics h USING (run_id, step)
    WHERE m.name = 'rescue_rate' AND h.name = 'hint_rate'"""
_TOKENS = "SELECT sum(value) FROM metrics WHERE name = 'tokens'"


def _rows(db: Path, statement: str) -> list[Sequence]:
    return query(locate(str(db)), statement).rows


def _interval(scores: NDArray[np.float64], stories: Sequence[str], form: str) -> str:
    """Of [seeds, problems]. Whole stories are resampled, since their variants are alike, and so are the seeds."""
    rng, members = np.random.default_rng(0), np.unique(stories)[:, None] == np.array(stories)
    weights = rng.multinomial(len(members), [1 / len(members)] * len(members), RESAMPLES) @ members
    seeds = rng.multinomial(len(scores), [1 / len(scores)] * len(scores), RESAMPLES) / len(scores)
    low, high = 100 * np.quantile(((seeds @ scores) * weights).sum(1) / weights.sum(1), [0.025, 0.975])
    return f"{100 * scores.mean():{form}} ({low:{form}} to {high:{form}})"


def report(folder: Path, test: Sequence[Row], methods: Sequence[str], seeds: Sequence[int]) -> None:
    stories, scores = [row["story"] for row in test], {}
    print("| model | each seed | % right | gain | right operation | commonest | rescued | tokens |")
    print("|---" * 8 + "|")
    for method, names in {"before": ["before"], **{m: [f"{m}-{seed}" for seed in seeds] for m in methods}}.items():
        answers = [{row[0]: row for row in _rows(folder / f"{name}.db", _ANSWERS)} for name in names]
        scores[method] = own = np.array([[each[row["id"]][1] for row in test] for each in answers])
        named = [[each[row["id"]][2].partition(":")[0].lower() for row in test] for each in answers]
        fitting = np.mean([word == row["operation"] for words in named for word, row in zip(words, test, strict=True)])
        commonest = ", ".join(
            f"{w[:12]} {n / len(test):.0%}" for words in named for w, n in Counter(words).most_common(1)
        )
        rates = [rate for name in names if method != "before" for (rate,) in _rows(folder / name, _RATES) if rate]
        cells = [method, ", ".join(f"{100 * each:.1f}" for each in own.mean(1)), _interval(own, stories, ".1f")]
        cells += ["" if method == "before" else _interval(own - scores["before"], stories, "+.1f"), f"{fitting:.0%}"]
        tokens = [count for name in names if method != "before" for (count,) in _rows(folder / name, _TOKENS)]
        cells += [commonest, f"{np.mean(rates):.0%}" if rates else "", f"{np.mean(tokens):.0f}" if tokens else ""]
        print(f"| {' | '.join(cells)} |")
    print()
    for control in methods[1:]:
        print(
            f"{methods[0]} minus {control}: {_interval(scores[methods[0]] - scores[control], stories, '+.1f')} points"
        )
    print("the test set's operations:", dict(Counter(row["operation"] for row in test)))
