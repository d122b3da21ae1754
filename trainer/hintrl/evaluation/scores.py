"""Turns graded samples into a test set's metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from hintrl.data.suites import Suite
from hintrl.evaluation.statistics import Estimate, average, paired_average, paired_gain, pass_at_k, proportion

EvalScores = dict[str, dict[str, Estimate]]
"""By test set, then by metric."""

ACCURACY = "pass@1"
SIDES = {"in": "in distribution", "out": "out of distribution"}
AVERAGE = "average"


@dataclass(frozen=True)
class SampleOutcome:
    status: str
    finish_reason: str
    tokens: int


@dataclass(frozen=True)
class EvalResult:
    suite: Suite
    samples: int
    outcomes: Mapping[str, Sequence[SampleOutcome]]

    @property
    def right(self) -> dict[str, int]:
        return {item: sum(o.status == "correct" for o in outcomes) for item, outcomes in self.outcomes.items()}

    def metrics(self) -> dict[str, Estimate]:
        n, right = self.samples, self.right.values()
        ks = sorted({2**power for power in range(n.bit_length())} | {n})
        metrics = {f"pass@{k}": proportion([pass_at_k(k, n, count) for count in right], n // k) for k in ks}
        if n > 1:
            metrics[f"avg@{n}"] = metrics[ACCURACY]
        samples = [outcome for outcomes in self.outcomes.values() for outcome in outcomes]
        return metrics | {
            "cut_off_rate": Estimate(fmean(o.finish_reason == "length" for o in samples)),
            "unboxed_rate": Estimate(fmean(o.status == "no_answer" and o.finish_reason == "stop" for o in samples)),
            "length": Estimate(fmean(o.tokens for o in samples)),
            "problems": Estimate(len(self.outcomes)),
            "samples": Estimate(n),
        }


def _average_members(results: Sequence[EvalResult]) -> dict[str, list[int]]:
    """Returns the indices of the sets in each average: the paper's two, and one of all if they leave a set out."""
    groups = {name: [i for i, r in enumerate(results) if r.suite.side == side] for side, name in SIDES.items()}
    if not all(result.suite.side for result in results):
        groups[AVERAGE] = list(range(len(results)))
    return {name: members for name, members in groups.items() if members and len(results) > 1}


def score(results: Sequence[EvalResult]) -> EvalScores:
    metrics = [result.metrics() for result in results]
    return {result.suite.title: each for result, each in zip(results, metrics, strict=True)} | {
        name: {ACCURACY: average([metrics[index][ACCURACY] for index in members]), "sets": Estimate(len(members))}
        for name, members in _average_members(results).items()
    }


def compare(results: Sequence[EvalResult], baseline: Sequence[EvalResult]) -> EvalScores:
    """Returns the gain in accuracy over the baseline, paired by problem."""
    sets = []
    for result, other in zip(results, baseline, strict=True):
        before = other.right
        gains = [count - before[item] for item, count in result.right.items() if item in before]
        sets.append((gains, result.samples))
    return {result.suite.title: {ACCURACY: paired_gain(*each)} for result, each in zip(results, sets, strict=True)} | {
        name: {ACCURACY: paired_average([sets[index] for index in members])}
        for name, members in _average_members(results).items()
    }
