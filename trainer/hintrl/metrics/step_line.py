"""The few metrics that a run prints after each step."""

from collections.abc import Mapping

_SHOWN = (
    ("reward", "reward", ".3f"),
    ("valid", "valid_fraction", ".0%"),
    ("retried", "hint_rate", ".0%"),
    ("rescued", "rescue_rate", ".0%"),
    ("distilled", "distil_rate", ".0%"),
    ("affinity", "affinity", ".2f"),
    ("entropy", "entropy", ".2f"),
    ("grad", "grad_norm", ".3g"),
)


def step_line(metrics: Mapping[str, float]) -> str:
    values = [f"{label} {metrics[name]:{form}}" for label, name, form in _SHOWN if name in metrics]
    if 0 < metrics.get("reward_coverage", 1) < 1:
        values[0] += f" (biased: of {metrics['reward_coverage']:.0%} of the problems)"
    if not metrics["updates"]:
        values.append("nothing to learn from")
    return "  ".join([*values, f"{metrics['time_step']:.1f}s"])
