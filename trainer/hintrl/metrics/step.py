"""A step's metrics. docs/audit.md defines each."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from hintrl.metrics.report import UpdateReport
from hintrl.objectives.affinity import AffinitySums
from hintrl.records.group import Group

BY_BONUS = "reward_bonus_"


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None


def _first_groups(groups: Sequence[Group]) -> list[Group]:
    return [group for group in groups if group.stage == 1 and group.graded and not group.demonstration]


def unguided_first_tries(groups: Sequence[Group]) -> list[Group]:
    """Returns the groups that the `reward` metrics are over, which no hint can inflate."""
    return [group for group in _first_groups(groups) if not group.steered]


def retry_outcomes(groups: Sequence[Group]) -> list[Group]:
    """Returns for each slot that was retried its used stage, or its last if a filter dropped the slot."""
    retried = {group.slot for group in groups if group.retry}
    return list({g.slot: g for g in sorted(groups, key=lambda group: group.used) if g.slot in retried}.values())


def step_metrics(groups: Sequence[Group], report: UpdateReport, *, distils: bool = False) -> dict[str, float]:
    """Returns the step's metrics, without those that are undefined. `distil_rate` is only for a run that `distils`."""
    first = _first_groups(groups)
    first_tries = [rollout for group in first for rollout in group.sampled]
    unguided = [rollout for group in unguided_first_tries(groups) for rollout in group.sampled]
    retries = retry_outcomes(groups)
    retried = {group.slot for group in retries}
    trained = [group for group in groups if group.used]
    used = [group for group in trained if not group.demonstration]
    gap_tokens = sum(map(len, report.gaps))
    distilled = sum(tokens for _, tokens in report.divergences)
    metrics = {
        "reward": _mean(rollout.right for rollout in unguided),
        "reward_mean": _mean(rollout.total_reward for rollout in unguided),
        "reward_coverage": _mean(not group.steered for group in first),
        "reward_used": _mean(r.verdict.reward or 0.0 for g in used for r in g.rollouts if r.advantage is not None),
        "valid_fraction": _mean(group.valid for group in used),
        "hint_rate": _mean(group.slot in retried for group in first),
        "rescue_rate": _mean(group.valid for group in retries),
        "all_right_rate": _mean(group.all_right for group in retries),
        "distil_rate": (_mean(g.teacher_hint is not None for g in first) or 0) if distils else None,
        "used_fraction": len(used) / len(first) if first else None,
        "cut_off_rate": _mean(rollout.cut_off for rollout in first_tries),
        "unboxed_rate": _mean(rollout.unboxed for rollout in first_tries),
        "length": _mean(len(rollout.sample.tokens) for rollout in first_tries),
        "tokens": sum(len(rollout.sample.tokens) for group in groups for rollout in group.sampled),
        "loss": _mean(report.losses),
        "grad_norm": _mean(report.grad_norms),
        "updates": len(report.losses),
        "lr": report.lr,
        "kl": _mean(report.kl),
        "distil_divergence": sum(total for total, _ in report.divergences) / distilled if distilled else None,
        "logprob_gap": sum(float(gap.sum()) for gap in report.gaps) / gap_tokens if gap_tokens else None,
        "logprob_gap_max": max((float(gap.max()) for gap in report.gaps), default=None),
    }
    for name in unguided[0].bonuses if unguided else ():
        metrics[BY_BONUS + name] = _mean(rollout.bonuses[name] for rollout in unguided)
    guided, plain = [group for group in trained if group.guided], [group for group in trained if not group.guided]
    for suffix, part in (("", trained), ("_guided", guided), ("_plain", plain)):
        metrics |= {name + suffix: value for name, value in _entropy_and_affinity(part, report)}
    return {name: float(value) for name, value in metrics.items() if value is not None}


def lag_metrics(step: int, groups: Sequence[Group]) -> dict[str, float]:
    """Returns by how many steps the weights that sampled the groups were behind those that the step began with."""
    lags = [step - 1 - group.weight_version for group in groups if group.sampled]
    return {"lag": fmean(lags), "lag_max": float(max(lags))} if lags else {}


def _entropy_and_affinity(groups: Sequence[Group], report: UpdateReport) -> Iterable[tuple[str, float | None]]:
    sampled = [rollout for group in groups for rollout in group.sampled]
    if tokens := sum(len(rollout.sample.tokens) for rollout in sampled):
        yield "entropy", sum(rollout.surprisal for rollout in sampled) / tokens
    slots = [group.slot for group in groups if group.slot in report.groups]
    to_sampler = sum((report.groups[slot].sums for slot in slots), AffinitySums())
    in_loss = sum((report.update_sums[slot] for slot in slots), AffinitySums())
    for prefix, sums in (("", to_sampler), ("update_", in_loss)):
        yield from ((prefix + "eur", sums.eur), (prefix + "uc", sums.uc), (prefix + "affinity", sums.affinity))
