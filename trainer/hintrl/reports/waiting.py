"""How long the sampler and the learner waited for each other, and what would shorten that."""

from dataclasses import dataclass
from typing import Any, Self

from hintrl.config.settings import MAX_GROUPS, RolloutConfig
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.overview import curves

_NOTABLE = 0.15
_DEEP_STALENESS = 4


@dataclass(frozen=True)
class Waiting:
    """Shares of the steps' time."""

    learner: float
    """The learner had no samples to work on."""
    sampler: float
    """The sampler had no request."""
    advice: str

    @classmethod
    def of(cls, run: StoredRun) -> Self | None:
        """Returns None if no step has recorded it."""
        parts = ["time_sample", "time_sampler_idle", "time_grade", "time_sync"]
        series = curves(run, ["time_step", "sampler_sleeps", *parts])
        steps = series["time_sampler_idle"]
        if not (total := sum(series["time_step"].get(step, 0) for step in steps)):
            return None
        learner, sampler, grading, syncing = (
            min(1.0, sum(series[name].get(step, 0) for step in steps) / total) for name in parts
        )
        advice = advise(run.config, learner, sampler, grading, syncing, sleeps=bool(series["sampler_sleeps"]))
        return cls(learner, sampler, advice)

    def __str__(self) -> str:
        shares = f"The learner waited {self.learner:.0%} of the time, and the sampler {self.sampler:.0%}."
        return f"{shares} {self.advice}".strip()


def advise(
    settings: dict[str, Any], learner: float, sampler: float, grading: float, syncing: float, *, sleeps: bool = False
) -> str:
    """Names what would help, from the shares of the time in which each side waited, and of grading and syncing."""
    rollout = RolloutConfig.model_construct(**settings.get("rollout", {}))
    if learner + sampler - 1 > _NOTABLE:  # for at least this long, both waited at once
        if grading > _NOTABLE:
            return "Both waited for the grader: raise HINTRL_REWARD_WORKERS, or reward.concurrency for a function."
        return "Both waited at once, perhaps for hints: write those beforehand, with `hintrl hints generate`."
    is_remote = settings.get("vllm", {}).get("replicas") or settings.get("services", {}).get("inference_url")
    if is_remote and not sleeps and syncing > _NOTABLE:  # waking a vLLM counts as syncing
        return (
            f"Syncing the weights took {syncing:.0%}: share a folder with services.weights_dir, "
            "and send less, with lora.rank or with model.precision = bfloat16, whose patches are small."
        )
    if sleeps or not is_remote:
        return (
            "They take turns on the same hardware. With vllm.replicas on GPUs of their own, "
            "rollout.streaming and rollout.staleness let them work at once."
        )
    if min(learner, sampler) > _NOTABLE:
        return _more_overlap(rollout)
    if learner > _NOTABLE and rollout.is_partial and rollout.groups_at_sampler < MAX_GROUPS:
        return "Sampling is the bottleneck: raise rollout.max_groups if vLLM's batches are not full, or add GPUs to it."
    if learner > _NOTABLE:
        return "Sampling is the bottleneck: give vllm.replicas more GPUs, or lower rollout.max_tokens."
    if sampler > _NOTABLE:
        return "The update is the bottleneck: move GPUs from vllm.replicas to more ranks."
    return ""


def _more_overlap(rollout: RolloutConfig) -> str:
    if not rollout.overlapping_setting:
        return (
            "rollout.streaming = true overlaps them with no stale sample, "
            f"and rollout.staleness = {_DEEP_STALENESS} overlaps them further."
        )
    if rollout.staleness and rollout.partial_rollouts is False:
        return "Each sync waits for the slowest response: set rollout.partial_rollouts = true."
    return (
        f"rollout.staleness = {max(_DEEP_STALENESS, rollout.staleness + 2)} would let the sampler work further ahead."
    )
