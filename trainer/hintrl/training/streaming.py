"""Streaming: the learner works on a step's finished groups while the others are still sampled."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from more_itertools import consume

from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.metrics.report import GroupReport
from hintrl.records.group import Group
from hintrl.records.training_sample import MiniBatch, TrainingSample
from hintrl.rollout.advantages import with_advantages
from hintrl.rollout.collector import SlotOutcome
from hintrl.rollout.early_groups import EarlyGroups, EarlyWork
from hintrl.rollout.samples import SampleBuilder
from hintrl.runtime.timers import StepTimer
from hintrl.training.update import Score, affinity_weights, score_for_affinity


@dataclass(frozen=True)
class Streamer:
    builder: SampleBuilder
    batch_size: Callable[[int], int]
    workers: WorkerGroup
    timer: StepTimer

    def work_ahead(self, step: int, finished: Iterable[Sequence[SlotOutcome]]) -> dict[int, GroupReport]:
        """Follows the step's slots as they finish. Returns the reports of the groups that it scored for Affinity."""
        rollout, objective = self.builder.rollout, self.builder.objective
        reports: dict[int, GroupReport] = {}
        if not rollout.streaming or objective.advantage == "whitened":  # that one needs the whole batch
            consume(iter(finished))
            return reports
        early = EarlyGroups(self.batch_size(step), self.builder.updates, refills=objective.filter == "refill")
        for outcomes in finished:
            for slot, kept, stages in outcomes:
                early.add(slot, with_advantages([kept], objective, rollout, stages)[0] if kept else None)
            if work := early.take(at_least=self.workers.size):  # a group stays on one rank
                with self.timer.phase("update"):
                    first, later = early_samples(step, work, self.builder, self.workers.score, reports)
                    self.workers.call_all(Worker.work_ahead, first, later)
        return reports


def early_samples(
    step: int, work: EarlyWork, builder: SampleBuilder, score: Score, reports: dict[int, GroupReport]
) -> tuple[MiniBatch, list[TrainingSample]]:
    """Returns the samples of the first update and of the later ones, and adds any group that it scores to `reports`."""
    reports |= score_for_affinity([*work.first, *work.later], builder, score, known=reports)
    weights = affinity_weights(reports, builder)

    def samples(groups: Sequence[Group]) -> list[TrainingSample]:
        return [sample for group in groups for sample in builder.samples(group, weights.get(group.slot, 1.0))]

    return MiniBatch(samples(work.first), builder.expected_scales(step)), samples(work.later)
