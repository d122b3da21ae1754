"""A step as the audit's rows. They are plain values, so a checkpoint can hold them while the database is away."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hintrl.learner.report import GroupReport
from hintrl.rollout.group import Group, Rollout
from hintrl_client.text import storable
from hintrl_services.inference.sampler import Tokens

Row = dict[str, Any]


@dataclass(frozen=True)
class StepRows:
    step: int
    questions: dict[str, str]
    groups: list[Row]
    rollouts: list[list[Row]]
    """Each group's."""
    metrics: dict[str, float]

    @classmethod
    def of(
        cls,
        step: int,
        groups: Sequence[Group],
        reports: Mapping[int, GroupReport],
        metrics: Mapping[str, float],
        decode: Callable[[Tokens], str],
    ) -> "StepRows":
        """Prompts are decoded from the ids that were used, so they show what really happened."""
        return cls(
            step,
            {group.problem.id: group.problem.question for group in groups},
            [_group_row(group, reports.get(group.slot) if group.used else None, decode) for group in groups],
            [
                [
                    {
                        "sample": index,
                        "source": "teacher" if rollout.by_teacher else "policy",
                        "advantage": rollout.advantage,
                    }
                    | rollout_row(rollout)
                    for index, rollout in enumerate(group.rollouts)
                ]
                for group in groups
            ],
            dict(metrics),
        )


def _group_row(group: Group, report: GroupReport | None, decode: Callable[[Tokens], str]) -> Row:
    return {
        "slot": group.slot,
        "problem_id": group.problem.id,
        "answer": group.problem.answer,
        "kind": group.problem.kind,
        "stage": group.stage,
        "guidance": group.guidance,
        "hint": group.hint.text if group.hint else None,
        "hint_version": group.hint.version if group.hint else None,
        "weight_version": min(rollout.sample.weight_version for rollout in group.rollouts),
        "used": group.used,
        "affinity": report.behaviour.affinity if report else None,
        "hint_gap": report.hint_gap if report else None,
        "rollout_prompt": storable(decode(group.rollout_prompt)),
        "policy_prompt": storable(decode(group.policy_prompt)),
    }


def rollout_row(rollout: Rollout) -> Row:
    return {
        "status": rollout.verdict.status,
        "reward": rollout.verdict.reward,
        "tokens": len(rollout.sample.tokens),
        "finish_reason": rollout.sample.finish_reason,
        "seed": rollout.seed,
        "extracted": rollout.verdict.extracted,
        "completion": storable(rollout.completion),
    }
