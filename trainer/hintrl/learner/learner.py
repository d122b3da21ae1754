"""Trains on a step's mini-batches: one optimizer update for each, with gradient accumulation over micro-batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from hintrl.config.settings import LearnerConfig, OptimizerConfig
from hintrl.learner.budget import micro_batch_tokens
from hintrl.learner.cpu_allocator import keep_freed_memory
from hintrl.learner.footprint import Footprint, Workload
from hintrl.learner.micro_batches import DUMMY_SAMPLE, ResponseT, assign_to_ranks
from hintrl.learner.model_shape import ModelShape
from hintrl.learner.ranks import Ranks
from hintrl.learner.scorer import Scorer, TokenScores, by_key, checkpoint_layers
from hintrl.learner.teacher import teacher_targets
from hintrl.learner.zero import ZeroEngine
from hintrl.metrics.step_result import StepResult
from hintrl.objectives.affinity import AffinitySums
from hintrl.objectives.losses import Scored, kl_estimate, tis_weights
from hintrl.objectives.objective import AuxLossInputs, Objective
from hintrl.records.training_sample import Logprobs, LossScales, MiniBatch, Response, Role, SampleKey, TrainingSample
from hintrl_client import HintrlError
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.memory import explain_oom
from hintrl_engine.sampler import LogprobArray


@dataclass(frozen=True, eq=False)
class _LocalMiniBatch:
    micro_batches: list[Sequence[TrainingSample]]
    scales: LossScales
    ahead: "_WorkAhead | None" = None
    """The part of the update that has been accumulated already."""


@dataclass
class _WorkAhead:
    """What this rank has done for the coming step while it was still sampled."""

    scales: LossScales
    """The scales of the gradient so far. The update's true ones are known only once all its groups are."""
    result: StepResult = field(default_factory=StepResult)
    trained: set[SampleKey] = field(default_factory=set)
    """The samples whose gradient has been accumulated, on any rank."""
    loss: float = 0.0


@dataclass(frozen=True)
class LearnerSetup:
    """The parts of a run's settings that the learner reads."""

    config: LearnerConfig
    optimizer: OptimizerConfig
    objective: Objective
    workload: Workload
    temperature: float


def _kl_estimates(old_logprobs: Logprobs, ref_logprobs: Logprobs) -> list[float]:
    return [
        float(kl_estimate(torch.from_numpy(old_logprobs[key]), torch.from_numpy(reference)).mean())
        for key, reference in ref_logprobs.items()
    ]


class Learner:
    """Every rank calls `step`, `work_ahead` and `score` with the same samples, and works on its share of them."""

    def __init__(self, model: CausalModel, ranks: Ranks, setup: LearnerSetup, reference: CausalModel | None) -> None:
        self._model, self._ranks, config = model, ranks, setup.config
        self._optimizer, self._objective = setup.optimizer, setup.objective
        shape = ModelShape.of(model.network, packed=model.unpackable_reason is None)
        self._footprint = Footprint.of(shape, config, setup.workload, ranks.size)
        self._budget = 0
        self._ahead: _WorkAhead | None = None
        self._in_lockstep = config.zero_stage == 3
        """Whether all ranks must make the same calls. Under ZeRO-3 every forward pass of a layer is a collective."""
        self._failure: Exception | None = None
        self.shared_failure: Exception | None = None
        """The last error that all ranks have raised together, and after which they can still make a checkpoint."""
        if config.activation_checkpointing:
            checkpoint_layers(model)
        frozen = Scorer(reference, setup.temperature, config.logit_chunk) if reference else None
        self._reference = frozen if setup.workload.kl_reference else None
        self._teacher = frozen if setup.workload.distils else None
        scorer = Scorer(model, setup.temperature, config.logit_chunk, entropy=setup.workload.entropy)
        self.zero = ZeroEngine(scorer, setup.optimizer, config, ranks)

    def step(
        self, lr: float, mini_batches: Sequence[MiniBatch], on_progress: Callable[[float], None] = lambda _: None
    ) -> StepResult:
        """Takes an update on each mini-batch. `on_progress` gets each finished micro-batch's share of the work."""
        result = self._ahead.result if self._ahead else StepResult()
        result.lr = lr
        with self._token_budget():
            self._train(self._schedule(mini_batches, result), result, on_progress)
        self._ahead = None
        return reduce(StepResult.merge, self._ranks.all_gather(result))

    def work_ahead(self, first: MiniBatch, later: Sequence[TrainingSample]) -> None:
        """Accumulates the gradient of a part of the coming step's first mini-batch, and scores a part of the others.

        `first.scales` is a guess, and the same in all of a step's calls. `step` corrects the gradient for it.
        """
        with self._token_budget():
            self._ahead = ahead = self._ahead or _WorkAhead(first.scales)
            known, samples = ahead.result.old_logprobs, self._needed(first.samples)
            fresh = self._score(self._local_micro_batches(self._needed(later)))
            batches = self._local_micro_batches(samples)
            ref_logprobs = self._score(batches, self._reference) if self._reference else {}
            for batch in batches:
                loss = self._loss(batch, ahead.scales, ref_logprobs, ahead.result)
                self.zero.backward(loss, last=False)
                ahead.loss += loss.item()
        self._raise_if_a_loss_failed()
        ahead.result.kl += _kl_estimates(known, ref_logprobs)
        ahead.trained.update(sample.key for sample in samples)
        # The rest of the step may give these samples to another rank.
        fresh |= {sample.key: known[sample.key] for batch in batches for sample in batch if sample is not DUMMY_SAMPLE}
        for part in self._ranks.all_gather(fresh):
            known |= part

    def score(self, responses: Sequence[Response]) -> Logprobs:
        """Returns the log-probs of all the responses under the present weights."""
        with self._token_budget():
            local = self._score(self._local_micro_batches(responses))
        return {key: logprobs for part in self._ranks.all_gather(local) for key, logprobs in part.items()}

    def noop_update(self) -> None:
        """Takes an update that changes no weight."""
        self.zero.backward(self._forward([DUMMY_SAMPLE]).zero_loss(), last=True)
        self.zero.step(0.0)

    @contextmanager
    def _token_budget(self) -> Iterator[None]:
        """Sets the token budget of the block's micro-batches, and quotes it if memory runs out."""
        if self._ahead is None:  # otherwise gradients take up memory that the budget has already allowed for
            self._budget = micro_batch_tokens(self._footprint, self._ranks, self.zero.updates)
        advice = (
            f"in the update. Lower learner.micro_batch_tokens (now {self._budget}) or learner.logit_chunk, "
            "or turn on learner.activation_checkpointing or learner.offload."
        )
        with explain_oom(advice), keep_freed_memory(self._ranks.device):
            yield

    def _forward(self, batch: Sequence[Response], top_ids: Tensor | None = None) -> TokenScores:
        tokens = sum(len(response.tokens) for response in batch)
        most_tokens = max(self._ranks.all_gather(tokens)) if self._in_lockstep else 0
        scores: TokenScores = self.zero.forward(batch, most_tokens, top_ids)
        return scores

    def _needed(self, samples: Sequence[TrainingSample]) -> list[TrainingSample]:
        """Returns the samples without those that would add nothing to the gradient."""
        keep_all = self._objective.learns_without_advantage
        return [sample for sample in samples if sample.advantage or sample.teacher_prompt or keep_all]

    def _schedule(self, mini_batches: Sequence[MiniBatch], result: StepResult) -> list[_LocalMiniBatch]:
        """Returns this rank's part of every update of every pass, and gives `result` the old log-probs that they need.

        The first update runs on the step's starting weights, so its own forward pass yields its old log-probs.
        """
        needed = [replace(batch, samples=own) for batch in mini_batches if (own := self._needed(batch.samples))]
        updates = [_LocalMiniBatch(self._local_micro_batches(batch.samples), batch.scales) for batch in needed]
        schedule = updates * self._optimizer.passes
        if (ahead := self._ahead) is None:
            result.old_logprobs = self._score([batch for update in updates[1:] for batch in update.micro_batches])
            return schedule
        # With several passes, the first update's other samples come again, and then perhaps on another rank.
        again = needed if self._optimizer.passes > 1 and self._ranks.size > 1 else needed[1:]
        result.old_logprobs |= self.score([s for b in again for s in b.samples if s.key not in result.old_logprobs])
        if ahead.trained:
            if not ahead.trained <= {sample.key for sample in mini_batches[0].samples}:
                raise RuntimeError("a sample that was trained on early is not in the step's first update")
            rest = self._local_micro_batches([s for s in needed[0].samples if s.key not in ahead.trained])
            # DeepSpeed must be told of an update's last backward pass, so there has to be one more.
            schedule[0] = _LocalMiniBatch(rest or [[DUMMY_SAMPLE]], needed[0].scales, ahead)
        return schedule

    def _train(self, updates: list[_LocalMiniBatch], result: StepResult, on_progress: Callable[[float], None]) -> None:
        all_batches = [batch for update in dict.fromkeys(updates) for batch in update.micro_batches]
        ref_logprobs = self._score(all_batches, self._reference) if self._reference else {}

        share = 1 / max(1, sum(len(update.micro_batches) for update in updates))
        for update in updates:
            total, factor, scales = 0.0, 1.0, update.scales
            if update.ahead:  # go on at the scale of the gradient so far, and correct all of it at the end
                factor = scales.groups / update.ahead.scales.groups if scales.groups else 1.0
                total, scales = update.ahead.loss, LossScales(scales.groups / factor, scales.demonstrations / factor)
            for index, batch in enumerate(update.micro_batches, 1):
                loss = self._loss(batch, scales, ref_logprobs, result)
                self.zero.backward(loss, last=index == len(update.micro_batches))
                total += loss.item()
                on_progress(share)
            self._raise_if_a_loss_failed()
            if factor != 1:
                self.zero.scale_gradient(factor)
            result.grad_norms.append(self.zero.step(result.lr))
            result.losses.append(total * factor)

        first_pass = updates[: len(updates) // self._optimizer.passes]
        keys = [sample.key for update in first_pass for batch in update.micro_batches for sample in batch]
        result.kl += _kl_estimates(result.old_logprobs, {k: ref_logprobs[k] for k in keys if k in ref_logprobs})

    def _raise_if_a_loss_failed(self) -> None:
        self.shared_failure, self._failure = self._ranks.share_failure(self._failure), None
        if self.shared_failure is not None:
            raise self.shared_failure

    def _local_micro_batches(self, responses: Sequence[ResponseT]) -> list[Sequence[ResponseT | TrainingSample]]:
        budget, shared = self._budget, self._model.unpackable_reason is None
        if self._in_lockstep and not shared:
            budget = 0  # such a model runs once for each response
        return assign_to_ranks(responses, self._ranks.size, budget, shared=shared)[self._ranks.rank]

    @torch.no_grad()
    def _score(self, batches: Sequence[Sequence[Response]], scorer: Scorer | None = None) -> Logprobs:
        scores: Logprobs = {}
        for batch in batches:
            scores |= by_key(batch, (scorer or self._forward)(batch).logprobs)
        scores.pop(DUMMY_SAMPLE.key, None)
        return scores

    def _loss(
        self, batch: Sequence[TrainingSample], scales: LossScales, ref_logprobs: Logprobs, result: StepResult
    ) -> Tensor:
        """Returns a micro-batch's share of its update's loss, and adds its measurements to `result`."""
        targets = teacher_targets(self._teacher, batch) if self._teacher else None
        logprobs, entropy, top_logprobs = scores = self._forward(batch, targets.ids if targets else None)
        if batch[0] is DUMMY_SAMPLE or self._failure is not None:
            return scores.zero_loss()
        old_logprobs, denominators = [], []  # the latter are those of the importance ratio
        for sample, current in zip(batch, by_key(batch, logprobs).values(), strict=True):
            old_logprobs.append(result.old_logprobs.setdefault(sample.key, current))
            denominators.append(sample.sampler_logprobs if sample.ratio_to_sampler else old_logprobs[-1])
            if sample.advantage:
                result.update_sums[sample.slot] += AffinitySums.of(current - denominators[-1], sample.advantage)
        lengths = [len(sample.tokens) for sample in batch]

        def concat(parts: Sequence[LogprobArray]) -> Tensor:
            return torch.from_numpy(np.concatenate(parts)).to(logprobs)

        def per_token(values: Sequence[float]) -> Tensor:
            return torch.from_numpy(np.array(values, np.float32).repeat(lengths)).to(logprobs)

        weights = per_token([sample.weight for sample in batch])
        if any(uses_tis := [sample.importance_sampled for sample in batch]):
            tis = tis_weights(concat(old_logprobs), concat([sample.sampler_logprobs for sample in batch]))
            weights = torch.where(per_token(uses_tis).bool(), weights * tis, weights)
        advantages = per_token([sample.advantage for sample in batch])
        scored = Scored(logprobs, concat(denominators), advantages, torch.tensor(lengths, device=logprobs.device))
        reference = concat([ref_logprobs[sample.key] for sample in batch]) if self._reference else None
        roles = [sample.role for sample in batch]
        divergences = None
        if targets and top_logprobs is not None:
            divergences = targets.divergences(top_logprobs, self._objective.config.distil_mix)
            result.divergences.append((divergences.sum().item(), len(targets.logprobs)))
        token_roles = None if set(roles) == {Role.SAMPLED} else per_token(roles)
        extras = AuxLossInputs(token_roles, weights, reference, entropy, divergences)
        try:
            loss = self._objective.loss(scored, extras, scales)
            if not loss.requires_grad:
                raise HintrlError("a loss must depend on `logprobs`, through operations that have a gradient")
        except Exception as error:  # noqa: BLE001 - raised before the update; the other ranks wait in the backward pass
            self._failure = error
            return scores.zero_loss()
        return loss
