"""One step of learning from a batch of groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from hintrl.config import Config
from hintrl.learner.batches import FILLER, MicroBatch, Response, deal, split_updates, with_advantage
from hintrl.learner.ranks import Ranks
from hintrl.learner.report import Gap, GroupReport, Report
from hintrl.learner.scorer import Scorer, checkpoint_layers
from hintrl.learner.zero import DivergedError, ZeroEngine
from hintrl.objectives.affinity import AffinitySums
from hintrl.objectives.losses import SequenceMeanPPO, truncated_weights
from hintrl.rollout.group import Group
from hintrl_client import HintrlError
from hintrl_services.inference.builtin.model import CausalModel

Scores = dict[tuple[int, int], Tensor]
"""Log-probs on the CPU, by slot and sample."""


@dataclass(frozen=True)
class _Update:
    micro_batches: list[MicroBatch]
    """This rank's."""
    denominator: float
    """Of the whole update, over all ranks, with the groups that are skipped."""


class Learner:
    """Every rank calls `step` with the same groups, and works on its share of them."""

    def __init__(self, model: CausalModel, config: Config, objective: SequenceMeanPPO, ranks: Ranks) -> None:
        self._model = model
        self._config = config
        self._objective = objective
        self._ranks = ranks
        self._tis = bool(config.rollout.staleness) if config.objective.tis is None else config.objective.tis
        self._in_lockstep = config.learner.zero_stage == 3
        """Every forward pass of a layer is then a collective."""
        if config.learner.activation_checkpointing:
            checkpoint_layers(model)
        scorer = Scorer(model, config.rollout.temperature, config.learner.logit_chunk)
        self.zero = ZeroEngine(scorer, config.optimizer, config.learner, ranks)

    def step(self, step: int, groups: Sequence[Group], on_progress: Callable[[float], None] = lambda _: None) -> Report:
        """`on_progress` is told the share of the step's work that each micro-batch was."""
        optimizer = self._config.optimizer
        report = Report(lr=optimizer.lr * min(1.0, step / max(1, optimizer.warmup_steps)))
        try:
            self._learn(groups, report, on_progress)
        except DivergedError as error:
            error.harmless &= not report.losses
            raise
        except torch.OutOfMemoryError as error:
            raise HintrlError(
                "out of memory in the update. Lower learner.micro_batch_tokens or learner.logit_chunk, "
                "or turn on learner.activation_checkpointing or learner.offload."
            ) from error
        return reduce(Report.merge, self._ranks.gather(report))

    def idle(self) -> None:
        """An update that changes no weight."""
        self.zero.backward(self._forward([FILLER]).sum() * 0, last=True)
        self.zero.step(0.0)

    def _forward(self, batch: MicroBatch) -> Tensor:
        tokens = sum(len(response.tokens) for response in batch)
        return self.zero.forward(batch, max(self._ranks.gather(tokens)) if self._in_lockstep else 0)

    def _learn(self, stages: Sequence[Group], report: Report, on_progress: Callable[[float], None]) -> None:
        groups = [group for group in stages if group.used]
        by_slot = {group.slot: group for group in groups}
        updates = self._plan(groups)
        # The first update runs on the step's starting weights, so its own forward pass yields its lo.
        old = self._score([batch for update in updates[1:] for batch in update.micro_batches])
        # Affinity needs lo under the plain prompt, which the loss of a conditioned group does not yield.
        conditioned = {group.slot: group for group in groups if group.policy_prompt != group.plain_prompt}
        under_plain = self._score(self._deal(with_advantage(list(conditioned.values()), plain=True)))
        if self._config.samples_remotely and not with_advantage([group for group in groups if not group.guided]):
            self._measure_gap([group for group in stages if not group.guided][:1], report)

        schedule = updates * self._config.optimizer.passes
        share = 1 / max(1, sum(len(update.micro_batches) for update in schedule))
        for update in schedule:
            total = 0.0
            for number, batch in enumerate(update.micro_batches, 1):
                loss = self._loss_sum(batch, by_slot, old, report) / update.denominator
                self.zero.backward(loss, last=number == len(update.micro_batches))
                total += loss.item()
                on_progress(share)
            report.grad_norms.append(self.zero.step(report.lr))
            report.losses.append(total)

        under_plain |= {key: lo for key, lo in old.items() if key[0] not in conditioned}
        for slot in by_slot.keys() & {slot for slot, _ in under_plain}:
            report.groups[slot] = _against_sampler(by_slot[slot], under_plain)
        report.gaps += [
            _gap(by_slot[slot], sample, lo) for (slot, sample), lo in old.items() if not by_slot[slot].guided
        ]

    def _measure_gap(self, groups: Sequence[Group], report: Report) -> None:
        """For a step whose updates score no unguided sample. A sampler that has gone wrong must show even then."""
        for group in groups:
            responses = [
                Response(group.slot, i, group.plain_prompt, r.sample.tokens, 0) for i, r in enumerate(group.rollouts)
            ]
            scores = self._score(self._deal(responses))
            report.gaps += [_gap(group, sample, lo) for (_, sample), lo in scores.items()]

    def _plan(self, groups: Sequence[Group]) -> list[_Update]:
        updates = []
        for part in split_updates(groups, self._config.optimizer.updates):
            if responses := with_advantage(part):
                lengths = [len(r.sample.tokens) for g in part for r in g.rollouts if r.advantage is not None]
                updates.append(_Update(self._deal(responses), self._objective.denominator(lengths)))
        return updates

    def _deal(self, responses: Sequence[Response]) -> list[MicroBatch]:
        budget, shared = self._config.learner.micro_batch_tokens, self._model.unpackable is None
        if self._in_lockstep and not shared:
            budget = 0  # such a model runs once for each response
        return deal(responses, self._ranks.size, budget, shared=shared)[self._ranks.rank]

    @torch.no_grad()
    def _score(self, batches: Sequence[MicroBatch]) -> Scores:
        scores: Scores = {}
        for batch in batches:
            scores |= _by_response(batch, self._forward(batch))
        scores.pop((FILLER.slot, FILLER.sample), None)
        return scores

    def _loss_sum(self, batch: MicroBatch, groups: dict[int, Group], old: Scores, report: Report) -> Tensor:
        logprobs = self._forward(batch)
        if batch == [FILLER]:
            return logprobs.sum() * 0
        baselines, advantages = [], []
        for response, (key, now) in zip(batch, _by_response(batch, logprobs).items(), strict=True):
            lo, group = old.setdefault(key, now), groups[response.slot]
            sampled = now.new_tensor(group.rollouts[response.sample].sample.logprobs)
            baselines.append(sampled if self._config.ratio == "corrected" and group.guided else lo)
            # Across prompts the weight would wipe out the very tokens that the hint brought about.
            lagged = self._tis and group.rollout_prompt == group.policy_prompt
            advantages.append(response.advantage * (truncated_weights(lo, sampled) if lagged else torch.ones_like(lo)))
            report.update_sums[response.slot] += AffinitySums.of(now - baselines[-1], response.advantage)
        lengths = torch.tensor([len(response.tokens) for response in batch], device=logprobs.device)
        old_logprobs, weighted = (torch.cat(parts).to(logprobs.device) for parts in (baselines, advantages))
        return self._objective.loss_sum(logprobs, old_logprobs, weighted, lengths)


def _gap(group: Group, sample: int, lo: Tensor) -> Gap:
    distances = (lo - lo.new_tensor(group.rollouts[sample].sample.logprobs)).abs()
    return Gap(len(lo), float(distances.sum()), float(distances.max()))


def _by_response(batch: MicroBatch, logprobs: Tensor) -> Scores:
    parts = logprobs.detach().cpu().split([len(response.tokens) for response in batch])
    return {(response.slot, response.sample): part for response, part in zip(batch, parts, strict=True)}


def _against_sampler(group: Group, scores: Scores) -> GroupReport:
    sums, right = AffinitySums(), []
    for index, rollout in enumerate(group.rollouts):
        if rollout.advantage:
            log_ratios = scores[group.slot, index].double() - torch.tensor(rollout.sample.logprobs, dtype=torch.float64)
            sums += AffinitySums.of(log_ratios, rollout.advantage)
            right += [log_ratios] if rollout.right else []
    return GroupReport(sums, float(torch.cat(right).mean()) if right else None)
