"""Turns a step's groups into flat training samples. Here a method makes its last decisions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hintrl.config.method_settings import ImitationConfig, ObjectiveConfig, Ratio
from hintrl.config.settings import RolloutConfig
from hintrl.objectives.aggregation import imitation_weight, loss_scales
from hintrl.records.group import Group, Rollout
from hintrl.records.training_sample import LossScales, MiniBatch, Role, TrainingSample


@dataclass(frozen=True)
class SampleBuilder:
    rollout: RolloutConfig
    objective: ObjectiveConfig
    imitation: ImitationConfig
    ratio: Ratio
    updates: int

    def mini_batches(self, step: int, groups: Sequence[Group], weights: Mapping[int, float]) -> list[MiniBatch]:
        """Returns the samples of the used groups, one mini-batch for each update. `weights` are by slot (default 1)."""
        batches, mu = [], imitation_weight(self.imitation, step)
        for part in split_updates([group for group in groups if group.used], self.updates):
            samples = [sample for group in part for sample in self.samples(group, weights.get(group.slot, 1.0))]
            lengths = [len(sample.tokens) for sample in samples if sample.role != Role.DEMONSTRATION]
            imitated = [len(sample.tokens) for sample in samples if sample.role == Role.DEMONSTRATION]
            scales = loss_scales(self.objective, self.rollout.max_tokens, mu, lengths, imitated)
            batches.append(MiniBatch(samples, scales))
        return batches

    def expected_scales(self, step: int) -> LossScales:
        """Returns an update's scales if all of its groups are used and all their responses are as long as allowed."""
        rollout, mu = self.rollout, imitation_weight(self.imitation, step)
        lengths = [rollout.max_tokens] * rollout.group_size * math.ceil(rollout.prompts / self.updates)
        return loss_scales(self.objective, rollout.max_tokens, mu, lengths, [])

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
                role=_role(group, rollout),
                ratio_to_sampler=self.ratio == "corrected" and group.steered,
                # Between two different prompts, the TIS weight would wipe out the very tokens that the hint caused.
                importance_sampled=tis and group.same_prompt and not rollout.by_teacher,
                teacher_prompt=group.teacher_prompt,
            )
            for index, rollout in enumerate(group.rollouts)
            if rollout.advantage is not None
        ]


def _role(group: Group, rollout: Rollout) -> Role:
    if group.demonstration:
        return Role.DEMONSTRATION
    return Role.SOLUTION if rollout.by_teacher else Role.SAMPLED


def split_updates(groups: Sequence[Group], updates: int) -> list[Sequence[Group]]:
    """Splits the sampled groups evenly into mini-batches, and the demonstrations evenly among those."""
    sampled = [group for group in groups if not group.demonstration]
    demonstrations = [group for group in groups if group.demonstration]
    count = min(updates, len(sampled) or len(demonstrations))

    def part(of: list[Group], index: int) -> list[Group]:
        return of[math.ceil(len(of) * index / count) : math.ceil(len(of) * (index + 1) / count)]

    return [part(sampled, index) + part(demonstrations, index) for index in range(count)]
