"""Turns a step into the audit's rows: plain values, so that a checkpoint can hold them while the database is down."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hintrl.audit.arrays import pack_ids, pack_logprobs
from hintrl.audit.details import Details, NeedsDetails
from hintrl.metrics.report import GroupReport
from hintrl.records.group import Group, Rollout
from hintrl.rollout.prompts import PromptBuilder
from hintrl_client.text import storable

Row = dict[str, Any]


@dataclass(frozen=True)
class GroupRows:
    """One group's rows in each table, without the ids that the database assigns."""

    group: Row
    totals: Row
    rollouts: list[Row]
    tokens: list[Row]


@dataclass(frozen=True)
class StepRows:
    step: int
    questions: dict[str, str]
    groups: list[GroupRows]
    metrics: dict[str, float]
    vocabulary: list[tuple[int, str]] = field(default_factory=list)
    """The tokens of hinted responses, which the dashboard colours without having the tokenizer."""
    start: int | None = None
    """Which of the run's starts made them, if a later one may have to write them."""
    details: dict[str, str] = field(default_factory=dict)
    """The rows of `problem_details` that the groups name."""

    @classmethod
    def of(
        cls,
        step: int,
        groups: Sequence[Group],
        reports: Mapping[tuple[int, int], GroupReport],
        metrics: Mapping[str, float],
        decoder: PromptBuilder,
        *,
        tokens: bool = True,
        file_names: Mapping[str, str] | None = None,
        needs_details: NeedsDetails = lambda problem: False,
    ) -> "StepRows":
        """Builds the rows. `reports` are by slot and stage. Prompts are decoded from the ids that were really used."""
        final = {group.slot: group.stage for group in sorted(groups, key=lambda group: group.used)}
        problems = {group.slot: group.problem for group in groups}
        details = {slot: Details.of(problem) for slot, problem in problems.items() if needs_details(problem)}
        rows, hinted_ids = [], []
        for group in groups:
            report = reports.get((group.slot, group.stage))
            totals = _totals_row(group, final=final[group.slot] == group.stage)
            rollouts = [_training_row(index, rollout, group) for index, rollout in enumerate(group.rollouts)]
            packed = [_tokens_row(i, rollout, report) for i, rollout in enumerate(group.rollouts)] if tokens else []
            origin = {
                "file": storable((file_names or {}).get(group.problem.file, group.problem.file)),
                "details_id": details[group.slot].id if group.slot in details else None,
            }
            rows.append(GroupRows(_group_row(group, report, decoder) | origin, totals, rollouts, packed))
            if tokens and report and group.steered:
                hinted_ids += [rollout.sample.tokens for rollout in group.rollouts]
        questions = {group.problem.id: group.problem.statement for group in groups}
        distinct = np.bincount(np.concatenate(hinted_ids)).nonzero()[0].tolist() if hinted_ids else []
        vocabulary = [(token, storable(decoder.piece(token))) for token in distinct]
        return cls(step, questions, rows, dict(metrics), vocabulary, details=dict(details.values()))

    def to_json(self) -> Row:
        def text(row: Row) -> Row:
            return {key: base64.b64encode(v).decode() if isinstance(v, bytes) else v for key, v in row.items()}

        return vars(self) | {"groups": [vars(g) | {"tokens": list(map(text, g.tokens))} for g in self.groups]}

    @classmethod
    def from_json(cls, values: Row) -> "StepRows":
        def binary(row: Row) -> Row:
            return {key: base64.b64decode(v) if isinstance(v, str) else v for key, v in row.items()}

        groups = [GroupRows(**g | {"tokens": list(map(binary, g["tokens"]))}) for g in values["groups"]]
        return replace(cls(**values), groups=groups)


def _common_columns(group: Group) -> Row:
    return {
        "slot": group.slot,
        "stage": group.stage,
        "problem_id": group.problem.id,
        "guidance": storable(group.guidance),
        "used": group.used,
    }


def _group_row(group: Group, report: GroupReport | None, decoder: PromptBuilder) -> Row:
    prompt = storable(decoder.decode(group.rollout_prompt))
    return _common_columns(group) | {
        "answer": group.problem.answer,
        "kind": group.problem.kind,
        "hint": storable(group.hint.text) if group.hint else None,
        "hint_version": group.hint.version if group.hint else None,
        "weight_version": group.weight_version,
        "affinity": report.sums.affinity if report else None,
        "hint_gap": report.hint_gap if report else None,
        "rollout_prompt": prompt,
        "policy_prompt": prompt if group.same_prompt else storable(decoder.decode(group.policy_prompt)),
        "teacher_hint": storable(group.teacher_hint.text) if group.teacher_hint else None,
        "teacher_prompt": storable(decoder.decode(group.teacher_prompt)) if group.teacher_prompt else None,
    }


def _totals_row(group: Group, *, final: bool) -> Row:
    sampled = group.sampled
    return _common_columns(group) | {
        "hinted": group.hint is not None,
        "final": final,
        "samples": len(sampled),
        "correct": sum(rollout.right for rollout in sampled),
        "cut_off": sum(rollout.cut_off for rollout in sampled),
        "unboxed": sum(rollout.unboxed for rollout in sampled),
        "timeouts": sum(rollout.verdict.status == "timeout" for rollout in sampled),
        "tokens": sum(len(rollout.sample.tokens) for rollout in sampled),
        "surprisal": float(sum(rollout.surprisal for rollout in sampled)),
    }


def _training_row(index: int, rollout: Rollout, group: Group) -> Row:
    source = "teacher" if rollout.by_teacher else "policy"
    row = {"sample": index, "source": source, "advantage": rollout.advantage, "penalty": rollout.penalty}
    versions = [[rollout.sample.weight_version, 0], *map(list, rollout.sample.later_versions)]
    row["weight_versions"] = None if rollout.by_teacher or versions == [[group.weight_version, 0]] else versions
    return row | rollout_row(rollout) | {"bonuses": dict(rollout.bonuses) or None, "bonus": rollout.bonus}


def _tokens_row(index: int, rollout: Rollout, report: GroupReport | None) -> Row:
    learner = report.logprobs.get(index) if report else None
    return {
        "sample": index,
        "token_ids": pack_ids(rollout.sample.tokens),
        "sampler_logprobs": pack_logprobs(rollout.sample.logprobs),
        "learner_logprobs": None if learner is None else pack_logprobs(learner),
    }


def rollout_row(rollout: Rollout) -> Row:
    """Returns the columns that training and evaluation both store."""
    return {
        "status": rollout.verdict.status,
        "reward": rollout.verdict.reward,
        "tokens": len(rollout.sample.tokens),
        "finish_reason": rollout.sample.finish_reason,
        "seed": rollout.seed,
        "extracted": rollout.verdict.extracted,
        "completion": storable(rollout.completion),
        "feedback": rollout.verdict.feedback,
    }
