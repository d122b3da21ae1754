"""Graded responses and their groups, which the rollout produces for the update, the metrics and the audit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from hintrl.records.problem import Problem
from hintrl_client import Verdict
from hintrl_engine.sampler import Sample, Tokens

DEMONSTRATION = "demonstration"
DISTILLED = "distil"
OTHER_HINT = "other hint"
"""The guidance of a probe's control, which has another problem's hint."""


def is_retry(stage: Any, guidance: Any) -> Any:
    """Whether a group follows a failed try. A ladder that starts at a remembered hint failed on an earlier visit.

    It takes values or SQL columns. `group_totals.retry` is generated from it, so a change needs a migration.
    """
    return (stage > 1) | (guidance == "hint")


@dataclass(frozen=True)
class Hint:
    text: str
    version: int | None = None
    """Its version in the hint store, or None for a problem's own hint."""
    is_prefix: bool = False
    """Whether the text is the beginning of the reference solution, which has its own prompt template."""


@dataclass(frozen=True)
class Rollout:
    """One graded response."""

    sample: Sample
    seed: int | None
    """None for a reference solution."""
    completion: str
    verdict: Verdict
    advantage: float | None = None
    """None unless the rollout counts in the loss."""
    penalty: float = 0.0
    """The overlong penalty, which is added to the verdict's reward before advantages are computed."""
    bonuses: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Each bonus function's value, by the bonus's name."""
    bonus: float = 0.0
    """The weighted sum of `bonuses`. Like `penalty`, it counts in the advantage, and not in `right`."""

    @property
    def total_reward(self) -> float:
        """The grader's reward and the bonuses, without the overlong penalty."""
        return (self.verdict.reward or 0.0) + self.bonus

    @property
    def by_teacher(self) -> bool:
        return self.seed is None

    @property
    def right(self) -> bool:
        return self.verdict.status == "correct"

    @property
    def cut_off(self) -> bool:
        return self.sample.finish_reason == "length"

    @cached_property
    def surprisal(self) -> float:
        """The negative log-probability that the sampler gave the whole response."""
        return -float(self.sample.logprobs.sum(dtype=float))

    @property
    def unboxed(self) -> bool:
        return self.verdict.status == "no_answer" and not self.cut_off


@dataclass(frozen=True)
class Group:
    """The rollouts of one problem under one prompt. Stage 1 is the problem's first group in a step."""

    slot: int
    stage: int
    problem: Problem
    guidance: str
    hint: Hint | None
    plain_prompt: Tokens
    rollout_prompt: Tokens
    """The prompt that the sampler saw, with any hint."""
    policy_prompt: Tokens
    """The prompt that the learner trains under. In HINT it is the plain one."""
    rollouts: tuple[Rollout, ...]
    used: bool = False
    teacher_hint: Hint | None = None
    teacher_prompt: Tokens | None = None
    """In a distilled group, the prompt with that hint, which only the teacher sees."""

    @property
    def steered(self) -> bool:
        """Whether the sampler saw more than the plain prompt."""
        return self.rollout_prompt != self.plain_prompt

    @property
    def same_prompt(self) -> bool:
        """Whether the learner sees the prompt that the sampler saw, so that their log-probs should agree."""
        return self.rollout_prompt == self.policy_prompt

    @property
    def retry(self) -> bool:
        return bool(is_retry(self.stage, self.guidance))

    @property
    def guided(self) -> bool:
        """Whether the policy had any help: a hint or prefix in its prompt, or a solution among its rollouts."""
        return self.steered or any(rollout.by_teacher for rollout in self.rollouts)

    @property
    def demonstration(self) -> bool:
        """Whether this is a lone reference solution to imitate, which has no baseline."""
        return self.guidance == DEMONSTRATION

    @property
    def sampled(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if not rollout.by_teacher]

    @property
    def weight_version(self) -> int:
        """The oldest version of the weights that drew any of its tokens."""
        return min(rollout.sample.weight_version for rollout in self.rollouts)

    @property
    def graded(self) -> bool:
        """False if the gold answer could not be graded, so that the rewards mean nothing."""
        return all(rollout.verdict.reward is not None for rollout in self.rollouts)

    @property
    def valid(self) -> bool:
        return any(rollout.right for rollout in self.rollouts)

    @property
    def all_wrong(self) -> bool:
        return self.graded and not self.valid

    @property
    def all_right(self) -> bool:
        return all(rollout.right for rollout in self.rollouts)
