"""Watches each step's metrics for signs that the run is silently going wrong."""

import logging
import math
from collections.abc import Mapping, Sequence

from hintrl.config.method_settings import ObjectiveConfig
from hintrl.config.settings import RolloutConfig
from hintrl.metrics.step import retry_outcomes
from hintrl.records.group import Group
from hintrl_client import HintrlError

log = logging.getLogger(__name__)

_ROUNDING_GAP = 1e-3
_MAX_GAP = 0.1
_MAX_GAP_GROWTH = 5
_ENOUGH_RETRIES = 8
_OFTEN = 0.25


def gap_is_alarming(gap: float, smallest: float) -> bool:
    """Compares a log-prob gap with the run's smallest, since what is normal depends on precision and staleness."""
    return gap > min(_MAX_GAP, max(_ROUNDING_GAP, _MAX_GAP_GROWTH * smallest))


def advice_on_all_right(all_right: int, retried: int) -> str | None:
    """Under the baseline `group`, a retry that is all right has no advantage. Says so if that is common."""
    if retried < _ENOUGH_RETRIES or all_right < _OFTEN * retried:
        return None
    return (
        f"{all_right} of {retried} retries were all right, and so taught nothing. Switch to method = 'hint-pooled', "
        "or set objective.baseline = 'pooled', which holds them against the failed try."
    )


def advice_on_lost_answers(
    metrics: Mapping[str, float], cut_off_rule: str | None, max_tokens: int | None
) -> str | None:
    """Says so if most first tries cannot earn a reward. Under `rollout.cut_off = "grade"`, a cut-off one can."""
    cut_off = 0 if cut_off_rule == "grade" else metrics.get("cut_off_rate", 0)
    unboxed = metrics.get("unboxed_rate", 0)
    if cut_off + unboxed <= 0.5:
        return None
    shares = {"are cut off": cut_off, "give no final answer": unboxed}
    causes = " and ".join(f"{share:.0%} {cause}" for cause, share in shares.items() if share)
    remedy = (
        f"Raise rollout.max_tokens (now {max_tokens})."
        if cut_off >= unboxed
        else "Show the model a few well-formed answers with prompt.examples, and look at prompt.system."
    )
    return f"{cut_off + unboxed:.0%} of first tries cannot earn a reward: {causes}. {remedy}"


class HealthMonitor:
    def __init__(self, config: RolloutConfig, objective: ObjectiveConfig) -> None:
        self._config, self._objective = config, objective
        self._steps_seen = 0
        self._smallest_gap = math.inf
        self._warned_gap = 0.0
        self._retries: list[bool] | None = [] if objective.baseline == "group" else None
        """Whether each retry so far was all right and without advantage, for as long as that may call for advice."""

    def check(self, step: int, metrics: Mapping[str, float]) -> None:
        """Warns of answers that cannot earn a reward, and of a sampler that drifts from the learner."""
        self._steps_seen += 1
        if step == 1 and (advice := advice_on_lost_answers(metrics, self._config.cut_off, self._config.max_tokens)):
            log.warning(advice)
        if "logprob_gap" in metrics:
            self._check_logprob_gap(step, metrics["logprob_gap"])

    def check_retries(self, groups: Sequence[Group]) -> None:
        if self._retries is None:
            return
        self._retries += [g.all_right and not any(r.advantage for r in g.rollouts) for g in retry_outcomes(groups)]
        if advice := advice_on_all_right(sum(self._retries), len(self._retries)):
            log.warning(advice)
            self._retries = None

    def check_refill(self, step: int, metrics: Mapping[str, float]) -> None:
        """Stops a run whose filter has found no group to train on, in all the batches that it may draw."""
        if self._objective.filter == "refill" and not metrics.get("used_fraction"):
            raise HintrlError(
                f"step {step} found no group with both a right and a wrong answer in {self._objective.draws} batches, "
                f"at an accuracy of {metrics.get('reward', 0):.0%}. Use other problems, raise objective.draws, or, "
                "if they are too hard, set guidance.name = 'hint'"
            )

    def _check_logprob_gap(self, step: int, gap: float) -> None:
        if gap_is_alarming(gap, self._smallest_gap) and gap > 2 * self._warned_gap:
            self._warned_gap = gap
            log.warning(
                f"at step {step} the sampler's log-probs are {gap:.2g} from the learner's on average, which is growing "
                "or large. Check that it gets the weights and has the same precision, or lower rollout.staleness or "
                "optimizer.lr."
            )
        if self._steps_seen > self._config.staleness:  # a first batch is never stale
            self._smallest_gap = min(self._smallest_gap, gap)
