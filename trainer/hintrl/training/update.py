"""Makes a step's training samples, has the learner train on them, and reports what the update measured."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.metrics.report import GroupReport, UpdateReport
from hintrl.metrics.step_result import StepResult
from hintrl.records.group import Group
from hintrl.records.training_sample import Logprobs, MiniBatch, Response
from hintrl.rollout.samples import SampleBuilder
from hintrl.runtime.progress import Progress
from hintrl.runtime.timers import StepTimer
from hintrl.training.recovery import Recovery
from hintrl_engine.sampler import LogprobArray

Score = Callable[[Sequence[Response]], Logprobs]
"""Returns responses' log-probs under the learner's present weights."""


@dataclass(frozen=True)
class StepSamples:
    """A step's training samples, with what was measured while they were made. Only `mini_batches` reach the learner."""

    mini_batches: list[MiniBatch]
    used: list[Group]
    reports: dict[int, GroupReport]
    gaps: list[LogprobArray]


@dataclass(frozen=True)
class Updater:
    builder: SampleBuilder
    lr_of_step: Callable[[int], float]
    workers: WorkerGroup
    recovery: Recovery
    progress: Progress
    timer: StepTimer
    spot_check: bool

    def make_samples(self, step: int, groups: Sequence[Group], known: Mapping[int, GroupReport]) -> StepSamples:
        self.progress.begin(f"step {step}: updating", 1)
        with self.timer.phase("update"):
            return make_samples(step, groups, self.builder, self.workers.score, known, spot_check=self.spot_check)

    def update(self, step: int, samples: StepSamples) -> UpdateReport:
        with self.timer.phase("update"), self.recovery.updating(step):
            result = self.workers.call_all(Worker.step, self.lr_of_step(step), samples.mini_batches)
            return report_update(samples, result)


def make_samples(
    step: int,
    groups: Sequence[Group],
    builder: SampleBuilder,
    score: Score,
    known: Mapping[int, GroupReport] | None = None,
    *,
    spot_check: bool = False,
) -> StepSamples:
    """Returns the samples of the used groups. `known` has the reports that streaming has already made."""
    used, reports = [group for group in groups if group.used], dict(known or {})
    reports |= score_for_affinity(used, builder, score, known=reports)
    gaps = _spot_check(groups, score) if spot_check else []
    return StepSamples(builder.mini_batches(step, used, affinity_weights(reports, builder)), used, reports, gaps)


def score_for_affinity(
    groups: Sequence[Group], builder: SampleBuilder, score: Score, known: Container[int]
) -> dict[int, GroupReport]:
    """Returns the reports of the groups whose Affinity the update cannot supply, but for the `known` slots.

    Affinity needs the old policy's log-probs under the plain prompt. The loss of a conditioned group does not
    yield those, and a loss that is weighted by Affinity needs them beforehand.
    """
    weighted = builder.objective.affinity_power
    scored = [
        group
        for group in filter(_nonzero_advantages, groups)
        if group.slot not in known
        and (group.policy_prompt != group.plain_prompt or (weighted and group.guided and not group.demonstration))
    ]
    plain = [
        Response(g.slot, i, g.plain_prompt, g.rollouts[i].sample.tokens) for g in scored for i in _nonzero_advantages(g)
    ]
    return _group_reports(scored, score(plain)) if scored else {}


def affinity_weights(reports: Mapping[int, GroupReport], builder: SampleBuilder) -> dict[int, float]:
    power = builder.objective.affinity_power
    return {slot: (report.sums.affinity or 0.0) ** power for slot, report in reports.items() if power}


def report_update(samples: StepSamples, result: StepResult) -> UpdateReport:
    """Adds each group's Affinity, and the gaps between the sampler's log-probs and the learner's, to the result."""
    rest = [group for group in filter(_nonzero_advantages, samples.used) if group.slot not in samples.reports]
    reports = samples.reports | _group_reports(rest, result.old_logprobs)
    gaps = samples.gaps + [gap for group in samples.used for gap in _logprob_gaps(group, result.old_logprobs)]
    return UpdateReport(reports, gaps, **vars(result))


def _nonzero_advantages(group: Group) -> list[int]:
    return [index for index, rollout in enumerate(group.rollouts) if rollout.advantage]


def _group_reports(groups: Sequence[Group], under_plain_prompt: Logprobs) -> dict[int, GroupReport]:
    return {
        group.slot: GroupReport.of(group, {i: under_plain_prompt[group.slot, i] for i in _nonzero_advantages(group)})
        for group in groups
    }


def _logprob_gaps(group: Group, logprobs: Logprobs) -> list[LogprobArray]:
    """Returns |learner - sampler| log-probs for each response that was sampled and scored under the same prompt."""
    return [
        abs(logprobs[group.slot, index] - rollout.sample.logprobs)
        for index, rollout in enumerate(group.rollouts)
        if group.same_prompt and not rollout.by_teacher and (group.slot, index) in logprobs
    ]


def _spot_check(groups: Sequence[Group], score: Score) -> list[LogprobArray]:
    """Scores one group if the updates will yield no gap, so that a faulty sampler shows in every step."""
    comparable = [group for group in groups if group.same_prompt and group.sampled]
    if not comparable or any(map(_nonzero_advantages, comparable)):
        return []
    group = comparable[0]
    responses = [Response(group.slot, i, group.policy_prompt, r.sample.tokens) for i, r in enumerate(group.rollouts)]
    return _logprob_gaps(group, score(responses))
