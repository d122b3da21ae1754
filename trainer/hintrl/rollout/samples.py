"""Turns a step's groups into flat training samples. All that a method decides is settled here, before the learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from hintrl.config.method_settings import ImitationConfig, ObjectiveConfig, Ratio
from hintrl.config.settings import RolloutConfig
from hintrl.objectives.aggregation import imitation_weight, loss_scales
from hintrl.records.group import Group
from hintrl.records.training_sample import MiniBatch, Role, TrainingSample


@dataclass(frozen=True)
class SampleBuilder:
    rollout: RolloutConfig
    objective: ObjectiveConfig
    imitation: ImitationConfig
    ratio: Ratio
    updates: int

    def mini_batches(self, step: int, groups: Sequence[Group], weights: Mapping[int, float]) -> list[MiniBatch]:
        """Returns the samples of the used groups, one mini-batch for each update. `weights` are by slot, else 1."""
        batches, mu = [], imitation_weight(self.imitation, step)
        for part in split_updates([group for group in groups if group.used], self.updates):
            samples = [sample for group in part for sample in self.samples(group, weights.get(group.slot, 1.0))]
            lengths = [len(sample.tokens) for sample in samples if sample.role != Role.DEMONSTRATION]
            imitated = [len(sample.tokens) for sample in samples if sample.role == Role.DEMONSTRATION]
            batches.append(
                MiniBatch(samples, loss_scales(self.objective, self.rollout.max_tokens, mu, lengths, imitated))
            )
        return batches

    def samples(self, group: Group, weight: float = 1.0) -> list[TrainingSample]:
        """Returns a sample for each rollout that counts in the loss, even one whose advantage is 0."""
        tis = bool(self.rollout.staleness) if self.objective.tis is None else self.objective.tis
        return [
            TrainingSample(
                slot=group.slot,
                index=index,
                prompt=group.policy_prompt,
                tokens=rollout.sample.tokens,
                sampler_logprobs=rollout.sample.logprobs,
                advantage=rollout.advantage,
                weight=weight,
                role=Role.DEMONSTRATION
                if group.demonstration
                else Role.TEACHER
                if rollout.by_teacher
                else Role.SAMPLED,
                ratio_to_sampler=self.ratio == "corrected" and group.steered,
                # Across prompts the weight would wipe out the very tokens that the hint brought about.
                importance_sampled=tis and group.same_prompt and not rollout.by_teacher,
            )
            for index, rollout in enumerate(group.rollouts)
            if rollout.advantage is not None
        ]


def split_updates(groups: Sequence[Group], updates: int) -> list[Sequence[Group]]:
    """Cuts the groups into runs whose sizes differ by at most one. Each gets its share of the demonstrations."""
    sampled, shown = ([group for group in groups if group.demonstration == kind] for kind in (False, True))
    count = min(updates, len(sampled) or len(shown))
    return [[*own, *more] for own, more in zip(_runs(sampled, count), _runs(shown, count), strict=True)]


def _runs(groups: Sequence[Group], count: int) -> list[Sequence[Group]]:
    edges = [-(-len(groups) * index // max(1, count)) for index in range(count + 1)]
    return [groups[start:end] for start, end in pairwise(edges)]
