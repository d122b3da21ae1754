"""An evaluation's scores: as the paper's table and in detail for people, or as long rows for programs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple

from hintrl.cli.tables import Format, print_rows
from hintrl.data.suites import Suite
from hintrl.evaluation.scores import ACCURACY, AVERAGE, SIDES, EvalScores
from hintrl.evaluation.statistics import Estimate
from hintrl.runtime.terminal import printable

DIFFERENCE = "difference"


def print_report(models: Mapping[str, EvalScores], suites: Sequence[Suite], form: str) -> None:
    """`models` may end with the paired DIFFERENCE of the two before it."""
    if form in ("json", "csv"):
        rows = [
            [model, dataset, metric, *astuple(estimate)]
            for model, scores in models.items()
            for dataset, metrics in scores.items()
            for metric, estimate in metrics.items()
        ]
        print_rows(["model", "dataset", "metric", "value", "low", "high", "p_value"], rows, Format(form))
        return
    for number, (header, *body) in enumerate((_overview(models, suites), _details(models))):
        print(end="\n" * number)
        if form == "markdown":
            for row in (map(_escaped, header), ["---"] * len(header), *(map(_escaped, row) for row in body)):
                print(f"| {' | '.join(row)} |")
        else:
            print_rows(header, body, Format.TABLE)


def _overview(models: Mapping[str, EvalScores], suites: Sequence[Suite]) -> list[list[str]]:
    """A row for each model: the sets in distribution and their average, then those out of it, then any others."""
    first = next(iter(models.values()))
    names = []
    for side, average in [*SIDES.items(), (None, AVERAGE)]:
        names += [suite.title for suite in suites if suite.side == side] + [average] * (average in first)
    header = [f"{name} ({first[name]['sets'].value:.0f} sets)" if "sets" in first[name] else name for name in names]
    return [["model", *header]] + [
        [model, *(_percent(scores[name][ACCURACY].value, signed=model == DIFFERENCE) for name in names)]
        for model, scores in models.items()
    ]


def _details(models: Mapping[str, EvalScores]) -> list[list[str]]:
    rows = [["model", "data", "problems", "metric", "% (95% interval)", "cut off", "unboxed", "p"]]
    for model, scores in models.items():
        for name, metrics in scores.items():
            samples = int(metrics.get("samples", Estimate(1)).value)
            problems = f"{metrics['problems'].value:.0f}" if "problems" in metrics else ""
            lost = [f"{metrics[key].value:.1%}" if key in metrics else "" for key in ("cut_off_rate", "unboxed_rate")]
            shown = [f"avg@{samples}", f"pass@{samples}"] if samples > 1 else [ACCURACY]
            for metric in shown:
                value, low, high, p = astuple(metrics[metric])
                value, low, high = (_percent(each, signed=model == DIFFERENCE) for each in (value, low, high))
                label = metric if problems else "accuracy"
                rows.append(
                    [model, name, problems, label, f"{value} ({low} to {high})", *lost, "" if p is None else f"{p:.2g}"]
                )
    # With one model, its name and the test's column say nothing.
    return rows if len(models) > 1 else [row[1:-1] for row in rows]


def _percent(value: float, *, signed: bool) -> str:
    return f"{100 * value:{'+' * signed}.1f}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&]", r"\\\g<0>", " ".join(printable(text).split()))
