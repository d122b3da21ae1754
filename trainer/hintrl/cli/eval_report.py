"""Prints an evaluation's scores: as the paper's table and in detail for people, or as long rows for programs."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

from hintrl.cli.tables import TableFormat, print_rows
from hintrl.data.suites import Suite
from hintrl.evaluation.scores import ACCURACY, AVERAGE, SIDES, EvalScores
from hintrl.evaluation.statistics import Estimate

DIFFERENCE = "difference"


def print_report(models: Mapping[str, EvalScores], suites: Sequence[Suite], fmt: TableFormat) -> None:
    """Prints the scores. `models` may end with the paired DIFFERENCE of the two before it."""
    if fmt in ("json", "csv"):
        rows = [
            [model, dataset, metric, *astuple(estimate)]
            for model, scores in models.items()
            for dataset, metrics in scores.items()
            for metric, estimate in metrics.items()
        ]
        print_rows(["model", "dataset", "metric", "value", "low", "high", "p_value"], rows, fmt)
        return
    for number, (header, *body) in enumerate((_overview(models, suites), _details(models))):
        if number:
            print()
        print_rows(header, body, fmt)


def _overview(models: Mapping[str, EvalScores], suites: Sequence[Suite]) -> list[list[str]]:
    """Returns a row for each model: the in-distribution sets and their average, the out-of-distribution, the rest."""
    first = next(iter(models.values()))
    names = []
    for side, average in [*SIDES.items(), (None, AVERAGE)]:
        names += [suite.title for suite in suites if suite.side == side]
        if average in first:
            names.append(average)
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
            rates = [f"{metrics[key].value:.1%}" if key in metrics else "" for key in ("cut_off_rate", "unboxed_rate")]
            shown = [f"avg@{samples}", f"pass@{samples}"] if samples > 1 else [ACCURACY]
            for metric in shown:
                value, low, high, p = astuple(metrics[metric])
                value, low, high = (_percent(each, signed=model == DIFFERENCE) for each in (value, low, high))
                label = metric if problems else "accuracy"
                p_value = "" if p is None else f"{p:.2g}"
                rows.append([model, name, problems, label, f"{value} ({low} to {high})", *rates, p_value])
    # With one model, its name and the test's column say nothing.
    return rows if len(models) > 1 else [row[1:-1] for row in rows]


def _percent(value: float, *, signed: bool) -> str:
    return format(100 * value, "+.1f" if signed else ".1f")
