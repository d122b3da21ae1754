"""Prints a comparison over seeds: in words and per cent for people, or as plain numbers for programs."""

from typing import Any

from hintrl.cli.tables import TableFormat, print_rows
from hintrl.evaluation.statistics import Estimate
from hintrl.runtime.terminal import printable
from hintrl.studies.comparison import ArmResult, Comparison, Outcome
from hintrl.studies.curves import HELD_OUT


def print_comparison(comparison: Comparison, by: str, fmt: TableFormat) -> None:
    for_programs = fmt in ("json", "csv")
    cells = _numbers if for_programs else _words
    rows = [{by: value} | cells(comparison, result) for value, result in comparison.arms.items()]
    print_rows(list(rows[0]), [list(row.values()) for row in rows], fmt)
    if not for_programs:
        name = "Held-out accuracy" if comparison.measure == HELD_OUT else comparison.measure
        notes = (
            f"\n{name}: means over seeds, with 95% intervals. Gains are over {comparison.against}, by a paired t-test."
        )
        print(printable(notes + (f" Equal tokens are {comparison.budget:,.0f}." if comparison.budget else "")))


def _numbers(comparison: Comparison, result: ArmResult) -> dict[str, Any]:
    def flat(outcome: Outcome, prefix: str) -> dict[str, Any]:
        mean, gain = (vars(each) if each else {} for each in (outcome.mean, outcome.gain))
        names = {"mean": mean.get("value"), "low": mean.get("low"), "high": mean.get("high"), "gain": gain.get("value")}
        names |= {"gain_low": gain.get("low"), "gain_high": gain.get("high"), "p_value": gain.get("p_value")}
        return {prefix + name: value for name, value in names.items()}

    final = result.final
    return (
        {"metric": comparison.measure, "seeds": len(final.by_seed), "before": result.before}
        | flat(final, "")
        | {"against": comparison.against, "pairs": final.pairs, "tokens": result.tokens, "seconds": result.seconds}
        | {"equal_tokens": comparison.budget, **flat(result.at_equal_tokens, "equal_tokens_")}
        | {f"held_out {name}": value for name, value in result.test_sets.items()}
        | {"by_seed": {str(seed): value for seed, value in final.by_seed.items()}}
    )


def _words(comparison: Comparison, result: ArmResult) -> dict[str, Any]:
    def number(value: float | None, sign: str = "") -> str:
        if value is None:
            return ""
        return format(100 * value, f"{sign}.1f") if comparison.is_accuracy else format(value, f"{sign}.3g")

    def interval(estimate: Estimate | None, sign: str = "") -> str:
        if estimate is None or estimate.low is None:
            return number(estimate.value if estimate else None, sign)
        return f"{number(estimate.value, sign)} ({number(estimate.low, sign)} to {number(estimate.high, sign)})"

    def p_value(outcome: Outcome) -> str:
        return f"{outcome.gain.p_value:.2g}" if outcome.gain and outcome.gain.p_value is not None else ""

    final, equal, seeds = result.final, result.at_equal_tokens, len(result.final.by_seed)
    cells = {"seeds": f"{seeds} ({final.pairs} paired)" if final.gain and final.pairs < seeds else str(seeds)}
    cells |= {"before": number(result.before)} if comparison.is_accuracy else {}
    cells |= {name: number(value) for name, value in result.test_sets.items()}
    cells |= {
        "after, %" if comparison.is_accuracy else "last tenth": interval(final.mean),
        "gain": interval(final.gain, "+"),
    }
    cells |= {"p": p_value(final), "tokens": f"{result.tokens:,.0f}", "minutes": f"{result.seconds / 60:.1f}"}
    if comparison.budget:
        cells |= {"at equal tokens": number(equal.mean.value if equal.mean else None), "its p": p_value(equal)}
    return cells
