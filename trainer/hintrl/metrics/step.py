"""A step's metrics. docs/audit.md defines each."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from hintrl.metrics.report import UpdateReport
from hintrl.objectives.affinity import AffinitySums
from hintrl.records.group import Group


def _mean(values: Iterable[float]) -> float | None:
    values = list(values)
    return fmean(values) if values else None


def step_metrics(groups: Sequence[Group], report: UpdateReport) -> dict[str, float]:
    """An undefined value is left out."""
    first = [group for group in groups if group.stage == 1 and group.graded and not group.demonstration]
    tries = [rollout for group in first for rollout in group.sampled]
    retried = {group.slot for group in groups if group.retry}
    # What a slot's retries came to is the stage that is used, or the last if a filter dropped it.
    last = {g.slot: g for g in sorted(groups, key=lambda group: group.used) if g.slot in retried}
    learnt = [group for group in groups if group.used]
    used = [group for group in learnt if not group.demonstration]
    metrics = {
        "reward": _mean(r.right for group in first if not group.steered for r in group.sampled),
        "reward_coverage": _mean(not group.steered for group in first),
        "reward_used": _mean(r.verdict.reward or 0.0 for g in used for r in g.rollouts if r.advantage is not None),
        "valid_fraction": _mean(group.valid for group in used),
        "hint_rate": _mean(group.slot in retried for group in first),
        "rescue_rate": _mean(group.valid for group in last.values()),
        "used_fraction": len(used) / len(first) if first else None,
        "cut_off_rate": _mean(rollout.cut_off for rollout in tries),
        "unboxed_rate": _mean(rollout.unboxed for rollout in tries),
        "length": _mean(len(rollout.sample.tokens) for rollout in tries),
        "tokens": sum(len(rollout.sample.tokens) for group in groups for rollout in group.sampled),
        "loss": _mean(report.losses),
        "grad_norm": _mean(report.grad_norms),
        "updates": len(report.losses),
        "lr": report.lr,
        "kl": _mean(report.kl),
        "logprob_gap": sum(g.total for g in report.gaps) / sum(g.tokens for g in report.gaps) if report.gaps else None,
        "logprob_gap_max": max((gap.largest for gap in report.gaps), default=None),
    }
    for suffix, part in (
        ("", learnt),
        ("_guided", [group for group in learnt if group.guided]),
        ("_plain", [group for group in learnt if not group.guided]),
    ):
        sampled = [rollout for group in part for rollout in group.sampled]
        if tokens := sum(len(rollout.sample.tokens) for rollout in sampled):
            metrics["entropy" + suffix] = sum(rollout.surprisal for rollout in sampled) / tokens
        slots = [group.slot for group in part if group.slot in report.groups]
        for prefix, sums in (
            ("", [report.groups[slot].behaviour for slot in slots]),
            ("update_", [report.update_sums[slot] for slot in slots]),
        ):
            pooled = sum(sums, AffinitySums())
            for name, value in (("eur", pooled.eur), ("uc", pooled.uc), ("affinity", pooled.affinity)):
                metrics[prefix + name + suffix] = value
    return {name: float(value) for name, value in metrics.items() if value is not None}
