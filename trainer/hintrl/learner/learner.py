"""One step of learning from a batch of groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor

from hintrl.config import Config
from hintrl.learner.batches import FILLER, MicroBatch, Response, deal, responses_of, split_updates
from hintrl.learner.budget import micro_batch_tokens
from hintrl.learner.measures import LogProbs, against_sampler, by_response, gaps
from hintrl.learner.ranks import Ranks
from hintrl.learner.report import Report
from hintrl.learner.scorer import Scorer, Scores, checkpoint_layers
from hintrl.learner.zero import DivergedError, ZeroEngine
from hintrl.objectives.affinity import AffinitySums
from hintrl.objectives.losses import Loss, Scored, kl_estimate, truncated_weights
from hintrl.objectives.objective import Extras, Objective, Role, Scales
from hintrl.rollout.group import Group
from hintrl_services.inference.builtin.memory import naming
from hintrl_services.inference.builtin.model import CausalModel


@dataclass(frozen=True)
class _Update:
    micro_batches: list[MicroBatch]
    """This rank's."""
    scales: Scales


@dataclass
class _Step:
    """What all the updates of a step go by."""

    groups: dict[int, Group]
    report: Report
    old: LogProbs = field(default_factory=dict)
    reference: LogProbs = field(default_factory=dict)
    weights: dict[int, float] = field(default_factory=dict)
    """Of the guided groups, by slot."""


class Learner:
    """Every rank calls `step` with the same groups, and works on its share of them."""

    def __init__(
        self,
        model: CausalModel,
        config: Config,
        ranks: Ranks,
        loss: Loss | None = None,
        reference: CausalModel | None = None,
    ) -> None:
        self._model = model
        self._config = config
        self._objective = Objective(config.objective, config.imitation, config.rollout.max_tokens, loss)
        self._ranks = ranks
        self._budget = 0
        self._tis = bool(config.rollout.staleness) if config.objective.tis is None else config.objective.tis
        self._in_lockstep = config.learner.zero_stage == 3
        """Every forward pass of a layer is then a collective."""
        if config.learner.activation_checkpointing:
            checkpoint_layers(model)
        temperature, chunk = config.rollout.temperature, config.learner.logit_chunk
        self._reference = Scorer(reference, temperature, chunk) if reference else None
        scorer = Scorer(model, temperature, chunk, entropy=config.objective.entropy_bonus > 0)
        self.zero = ZeroEngine(scorer, config.optimizer, config.learner, ranks)

    def step(self, step: int, groups: Sequence[Group], on_progress: Callable[[float], None] = lambda _: None) -> Report:
        """`on_progress` is told the share of the step's work that each micro-batch was."""
        optimizer = self._config.optimizer
        report = Report(lr=optimizer.lr * min(1.0, step / max(1, optimizer.warmup_steps)))
        self._budget = micro_batch_tokens(self._model, self._config.learner, self._ranks, self.zero.unclaimed_bytes)
        advice = (
            f"in the update. Lower learner.micro_batch_tokens (now {self._budget}) or learner.logit_chunk, "
            "or turn on learner.activation_checkpointing or learner.offload."
        )
        try:
            with naming(advice):
                self._learn(step, groups, report, on_progress)
        except DivergedError as error:
            error.harmless &= not report.losses
            raise
        return reduce(Report.merge, self._ranks.gather(report))

    def idle(self) -> None:
        """An update that changes no weight."""
        self.zero.backward(self._forward([FILLER]).nothing(), last=True)
        self.zero.step(0.0)

    def _forward(self, batch: MicroBatch) -> Scores:
        tokens = sum(len(response.tokens) for response in batch)
        scores: Scores = self.zero.forward(batch, max(self._ranks.gather(tokens)) if self._in_lockstep else 0)
        return scores

    def _learn(
        self, number: int, stages: Sequence[Group], report: Report, on_progress: Callable[[float], None]
    ) -> None:
        groups = [group for group in stages if group.used]
        step, updates = _Step({group.slot: group for group in groups}, report), self._plan(number, groups)
        # The first update runs on the step's starting weights, so its own forward pass yields its lo.
        step.old = self._score([batch for update in updates[1:] for batch in update.micro_batches])
        if self._reference:
            step.reference = self._score([b for update in updates for b in update.micro_batches], self._reference)
        measured = self._measure_ahead(step)
        if self._config.samples_remotely:
            self._measure_gap(stages, report)

        schedule = updates * self._config.optimizer.passes
        share = 1 / max(1, sum(len(update.micro_batches) for update in schedule))
        for update in schedule:
            total = 0.0
            for index, batch in enumerate(update.micro_batches, 1):
                loss = self._loss(batch, step, update.scales)
                self.zero.backward(loss, last=index == len(update.micro_batches))
                total += loss.item()
                on_progress(share)
            report.grad_norms.append(self.zero.step(report.lr))
            report.losses.append(total)

        self._report_groups(step, {key: lo for key, lo in step.old.items() if key[0] not in measured})
        report.gaps += gaps(step.groups, step.old)
        report.kl = [float(kl_estimate(step.old[key], theirs).mean()) for key, theirs in step.reference.items()]

    def _plan(self, step: int, groups: Sequence[Group]) -> list[_Update]:
        updates = []
        for part in split_updates(groups, self._config.optimizer.updates):
            if responses := responses_of(part, without_advantage=self._objective.learns_without_advantage):
                lengths, demonstrations = (
                    [
                        len(r.sample.tokens)
                        for g in part
                        if g.demonstration == kind
                        for r in g.rollouts
                        if r.advantage is not None
                    ]
                    for kind in (False, True)
                )
                updates.append(_Update(self._deal(responses), self._objective.scales(step, lengths, demonstrations)))
        return updates

    def _measure_ahead(self, step: _Step) -> set[int]:
        """Affinity needs lo under the plain prompt. A conditioned group's loss does not yield that, and a loss
        that is weighed by Affinity needs it beforehand. Returns the slots of those groups.
        """
        power = self._config.objective.affinity_power
        groups = [
            group
            for group in step.groups.values()
            if group.policy_prompt != group.plain_prompt or (power and group.guided and not group.demonstration)
        ]
        self._report_groups(step, self._score(self._deal(responses_of(groups, plain=True))))
        if power:  # a group may be scored on one rank and trained on another
            own = {slot: (group.behaviour.affinity or 0.0) ** power for slot, group in step.report.groups.items()}
            step.weights = {slot: weight for part in self._ranks.gather(own) for slot, weight in part.items()}
        return {group.slot for group in groups}

    def _report_groups(self, step: _Step, under_plain: LogProbs) -> None:
        for slot in sorted({slot for slot, _ in under_plain}):
            if any(rollout.advantage for rollout in step.groups[slot].rollouts):
                step.report.groups[slot] = against_sampler(step.groups[slot], under_plain)

    def _measure_gap(self, stages: Sequence[Group], report: Report) -> None:
        """For a step whose updates score no sample under its own prompt. A sampler gone wrong must show even then."""
        comparable = [group for group in stages if group.rollout_prompt == group.policy_prompt and group.sampled]
        if comparable and not responses_of(comparable):
            group = comparable[0]
            responses = [
                Response(group.slot, i, group.policy_prompt, tuple(r.sample.tokens.tolist()), 0)
                for i, r in enumerate(group.rollouts)
            ]
            report.gaps += gaps({group.slot: group}, self._score(self._deal(responses)))

    def _deal(self, responses: Sequence[Response]) -> list[MicroBatch]:
        budget, shared = self._budget, self._model.unpackable is None
        if self._in_lockstep and not shared:
            budget = 0  # such a model runs once for each response
        return deal(responses, self._ranks.size, budget, shared=shared)[self._ranks.rank]

    @torch.no_grad()
    def _score(self, batches: Sequence[MicroBatch], scorer: Scorer | None = None) -> LogProbs:
        scores: LogProbs = {}
        for batch in batches:
            scores |= by_response(batch, (scorer or self._forward)(batch).logprobs)
        scores.pop((FILLER.slot, FILLER.sample), None)
        return scores

    def _loss(self, batch: MicroBatch, step: _Step, scales: Scales) -> Tensor:
        logprobs, entropy = scores = self._forward(batch)
        if batch == [FILLER]:
            return scores.nothing()
        baselines, weights, roles = [], [], []
        for response, (key, now) in zip(batch, by_response(batch, logprobs).items(), strict=True):
            lo, group = step.old.setdefault(key, now), step.groups[response.slot]
            rollout = group.rollouts[response.sample]
            sampled = now.new_tensor(rollout.sample.logprobs)
            roles.append(Role.DEMONSTRATION if group.demonstration else Role(rollout.by_teacher))
            baselines.append(sampled if self._config.ratio == "corrected" and group.steered else lo)
            # Across prompts the weight would wipe out the very tokens that the hint brought about.
            lagged = self._tis and group.rollout_prompt == group.policy_prompt and not rollout.by_teacher
            weight = truncated_weights(lo, sampled) if lagged else torch.ones_like(lo)
            weights.append(weight * step.weights.get(response.slot, 1.0))
            if response.advantage:
                ratios = (now - baselines[-1]).numpy()
                step.report.update_sums[response.slot] += AffinitySums.of(ratios, response.advantage)

        def joined(parts: Sequence[Tensor]) -> Tensor:
            return torch.cat(list(parts)).to(logprobs.device)

        lengths = torch.tensor([len(response.tokens) for response in batch], device=logprobs.device)
        advantages = logprobs.new_tensor([response.advantage for response in batch]).repeat_interleave(lengths)
        scored = Scored(logprobs, joined(baselines), advantages, lengths)
        reference = joined([step.reference[r.slot, r.sample] for r in batch]) if self._reference else None
        extras = Extras(scored.spread(lengths.new_tensor(roles)), joined(weights), reference, entropy)
        return self._objective.loss(scored, extras, scales)
