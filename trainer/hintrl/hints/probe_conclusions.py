"""Turns a probe's groups into figures and advice."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from hintrl.config.settings import Config
from hintrl.evaluation.statistics import Estimate, paired_gain, proportion
from hintrl.hints.probe import HINT, OTHER, PREFIX, RETRY, Measurements, ProbedProblem
from hintrl.objectives.affinity import AffinitySums
from hintrl.records.group import Group

CONTROLS = {RETRY: "a plain retry", OTHER: "another problem's hint"}

_SIGNIFICANT = 0.05
_SMALL = 0.1
"""A share or a gain that is surely below this is not worth a hint."""
_ENOUGH_GROUPS = 10
_WITHOUT_HINTS = "Without any, try method = 'retry' with objective.baseline = 'pooled' and guidance.rounds, or 'maxrl'."


@dataclass(frozen=True)
class Arm:
    groups: int
    rescue_rate: Estimate
    hints_lead: Estimate | None
    """The hint's rescue rate minus this one's, on the problems that have both."""
    affinity: float | None
    hint_gap: float | None
    all_right: float = 0.0
    """The share of its groups with no wrong answer, from which the baseline `group` learns nothing."""


@dataclass(frozen=True)
class Conclusions:
    problems: int
    accuracy: float
    all_wrong: Estimate
    causes: dict[str, int]
    """The number of all-wrong groups, by the commonest way in which their responses failed."""
    arms: dict[str, Arm]
    steps: int
    seconds_a_step: float
    advice: str


def _cause(group: Group) -> str:
    failures = Counter("cut off" if r.cut_off else "unboxed" if r.unboxed else "really wrong" for r in group.rollouts)
    return max(("really wrong", "cut off", "unboxed"), key=failures.__getitem__)


def _arm(name: str, trials: Sequence[ProbedProblem]) -> Arm:
    groups, reports = zip(*(trial.retries[name] for trial in trials), strict=True)
    gains = [t.retries[HINT][0].valid - t.retries[name][0].valid for t in trials if HINT in t.retries and name != HINT]
    gaps = [report.hint_gap for report in reports if report and report.hint_gap is not None]
    sums = sum((report.sums for report in reports if report), AffinitySums())
    rate = proportion([group.valid for group in groups])
    lead, all_right = paired_gain(gains, 1) if gains else None, fmean(group.all_right for group in groups)
    return Arm(len(groups), rate, lead, sums.affinity, fmean(gaps) if gaps else None, all_right)


def advise(all_wrong: Estimate, causes: dict[str, int], arms: dict[str, Arm]) -> str:
    hard = sum(causes.values())
    if (all_wrong.high or 0) < _SMALL:
        share = f"{all_wrong.value:.0%}"
        return f"Hints have little to do: only {share} of the groups are all wrong, so plain GRPO will do."
    if hard >= _ENOUGH_GROUPS and causes["really wrong"] < hard / 2:
        if causes["cut off"] >= causes["unboxed"]:
            return "Raise rollout.max_tokens first: most all-wrong groups are cut off or unboxed, and not really wrong."
        return "Add prompt.examples first: most all-wrong groups are unboxed or cut off, and not really wrong."
    if (tested := arms[HINT].groups if HINT in arms else 0) < hard / 2:
        return (
            "Most hard problems have no hint: write them with `hintrl hints generate`, and probe again. "
            "With guidance.source, a teacher or the grader's feedback gives them during the run."
        )
    leads = {control: lead for name, control in CONTROLS.items() if name in arms and (lead := arms[name].hints_lead)}
    beaten = [control for control, lead in leads.items() if lead.value > 0 and (lead.p_value or 0) < _SIGNIFICANT]
    if leads and len(beaten) == len(leads):
        method = "Use method = 'hint-pooled'"
        if wasted := arms[HINT].all_right:
            method += f": {wasted:.0%} of the hinted groups are all right, and `hint` would learn nothing from those"
        method += ". Where sampling is dear, 'hint-distil' needs no retry"
        return f"Train with these hints: they rescue more groups than {' and than '.join(leads)}. {method}."
    for control, lead in leads.items():
        if (lead.high or 0) < _SMALL and control not in beaten:
            bound = f"any that there is lies under {100 * _SMALL:.0f} points"
            return f"Look for better hints: these show no gain over {control}, and {bound}. {_WITHOUT_HINTS}"
    return f"There is not enough data to tell: {tested} hinted groups leave it open, so probe more --problems."


def conclude(measured: Measurements, config: Config, steps: int) -> Conclusions:
    firsts = [trial.first for trial in measured.trials]
    all_wrong = proportion([group.all_wrong for group in firsts])
    counted = Counter(_cause(group) for group in firsts if group.all_wrong)
    causes = {cause: counted[cause] for cause in ("cut off", "unboxed", "really wrong")}
    # Where some problems have hints, the controls are of those alone, so that all rates are of the same problems.
    trials = [trial for trial in measured.trials if HINT in trial.retries] or measured.trials
    arms = {n: _arm(n, tried) for n in (HINT, RETRY, OTHER, PREFIX) if (tried := [t for t in trials if n in t.retries])}
    # In forward passes: backward costs 2, activation checkpointing 1, and old_logprobs 1 in all updates but the first.
    optimizer = config.optimizer
    passes = optimizer.passes * (3 + config.learner.activation_checkpointing) + 1 - 1 / optimizer.updates
    seconds = (measured.sampling_seconds + passes * measured.forward_seconds) * config.rollout.prompts / len(firsts)
    accuracy = fmean(rollout.right for group in firsts for rollout in group.rollouts)
    return Conclusions(len(firsts), accuracy, all_wrong, causes, arms, steps, seconds, advise(all_wrong, causes, arms))
