"""Estimates what a run needs of each GPU, of the host and of the disk, from the model's config.json alone."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import torch

from hintrl.config.settings import Config
from hintrl.learner.budget import HEADROOM, fitting_tokens
from hintrl.learner.footprint import Allocation, Footprint, total_bytes
from hintrl.learner.lora import add_adapter
from hintrl.learner.model_shape import ModelShape
from hintrl.sampling.placement import Placement
from hintrl.training.workers import workload_of
from hintrl_engine.decoding.shared_batch import CACHE_TOKENS, PREFILL_TOKENS
from hintrl_engine.model.causal_model import packing_obstacle
from hintrl_engine.model.layout import freeze_all_but_text
from hintrl_engine.model.loading import empty_network
from hintrl_engine.model.memory import cache_budget
from hintrl_engine.model_files import explain_load_errors

GB = 10**9

_LARGEST_CARD = 100_000
_CUDA = Allocation("CUDA's context, NCCL and workspaces", 1.5 * GB, measured=False)
_VLLM_ASLEEP = Allocation("vLLM, asleep", 1.5 * GB, measured=False)
_VLLM_RUNTIME = Allocation("CUDA's context, graphs and activations", 3 * GB, measured=False)
_PROCESS_BYTES = 3 * GB
"""The host memory of a process that has loaded torch and CUDA's libraries."""
_SHARD_BYTES = 2 * GB
_KV_CACHE_SLACK = 1.125
"""The KV cache's buffers grow by a quarter, and so have an eighth to spare on average."""


def shape_of(config: Config) -> ModelShape:
    """Builds the run's model without storage. On a GPU, `auto` precision is bfloat16."""
    dtype = torch.float32 if config.model.precision == "float32" else torch.bfloat16
    network = empty_network(config.model.source, dtype)
    with explain_load_errors(config.model.name), torch.device("meta"):
        freeze_all_but_text(network)
        if config.lora.rank:
            add_adapter(network, config.lora)
    return ModelShape.of(network, packed=config.model.share_prefixes and not packing_obstacle(network))


@dataclass(frozen=True)
class MemoryNeed:
    """What a GPU, the host or the disk holds at one time."""

    place: str
    terms: list[Allocation]
    share: float = 1.0
    """The part of a GPU that it must fit in."""

    @property
    def size(self) -> float:
        return total_bytes(self.terms)


@dataclass(frozen=True)
class MemoryEstimate:
    """The host and the disk are those of rank 0, which has the most to keep."""

    config: Config
    shape: ModelShape
    ranks: int
    placement: Placement

    @cached_property
    def footprint(self) -> Footprint:
        return Footprint.of(self.shape, self.config.learner, workload_of(self.config), self.ranks)

    def fits(self, card: float) -> bool:
        return all(need.size <= need.share * card for need in self.gpus(card))

    def smallest_card(self) -> int | None:
        """Returns the fewest whole GB that fit, or None if none do, as when vLLM takes all of a card that it shares."""
        size = bisect_left(range(_LARGEST_CARD), True, lo=1, key=lambda size: self.fits(size * GB))
        return size if size < _LARGEST_CARD else None

    def gpus(self, card: float) -> list[MemoryNeed]:
        """Returns the peak of a trainer's GPU and of a replica's, with automatic budgets sized for `card` bytes."""
        trainer = max(self._update(card), self._sampling(card), self._loading(), key=lambda need: need.size)
        replicas = [replica for replica in self.placement.replicas if replica != "cpu"]
        return [trainer, self._replica(min(r.count(",") + 1 for r in replicas))] if replicas else [trainer]

    @property
    def _context(self) -> int:
        return self.footprint.max_length(self.config.longest_response)

    def _colocated_vllm(self, card: float, *, asleep: bool) -> list[Allocation]:
        placement = self.placement
        if not (placement.colocated or placement.sleeps):
            return []
        if asleep:
            return [_VLLM_ASLEEP] * placement.max_replicas_per_gpu
        share = placement.memory_share() * placement.max_replicas_per_gpu
        return [Allocation(f"vLLM's {share:.0%} of the card", share * card, measured=False)]

    def _update(self, card: float) -> MemoryNeed:
        footprint = self.footprint
        others = [_CUDA, *self._colocated_vllm(card, asleep=self.placement.sleeps)]
        budget = fitting_tokens(footprint, card - total_bytes([*footprint.resident(), *others]), "cuda")
        tokens = max(budget, self.footprint.max_length(self.config.rollout.max_tokens))  # a longer response goes alone
        working = footprint.working(tokens)
        headroom = Allocation("headroom", HEADROOM * total_bytes(working), measured=False)
        terms = [*footprint.resident(), *footprint.gradients(), *working, headroom, *others]
        return MemoryNeed(f"each trainer GPU, in an update with micro-batches of up to {tokens:,} tokens", terms)

    def _sampling(self, card: float) -> MemoryNeed:
        terms = [*self.footprint.resident(), _CUDA, *self._colocated_vllm(card, asleep=False)]
        if not self.config.samples_remotely:
            terms += self.builtin_engine(card - total_bytes(terms))
        return MemoryNeed("each trainer GPU, while sampling", terms)

    def builtin_engine(self, free: float) -> list[Allocation]:
        """Returns what the engine allocates, given the bytes that are free when it begins."""
        shape, rollout, prompt = self.shape, self.config.rollout, min(self.config.prompt.max_tokens, self._context)
        budget = rollout.cache_tokens or cache_budget(free, shape.kv_bytes_per_token, static=rollout.cuda_graphs)
        rows = max(1, min(budget // self._context, rollout.max_rows))
        prompts = math.ceil(rows / rollout.group_size)
        prefill = min(prompts * prompt, max(prompt, PREFILL_TOKENS))
        if not shape.packed:
            cached = rows * self._context
        elif rollout.cuda_graphs:
            cached = (1 << (rows - 1).bit_length()) * self._context
        else:  # a prompt is held once for its group, and once among the prefixes
            prefixes = min(rollout.prompts * prompt, CACHE_TOKENS + prefill)
            cached = math.ceil(_KV_CACHE_SLACK * (rows * (self._context - prompt) + prompts * prompt + prefixes))
        transient = max(
            Allocation("prefill", prefill * shape.itemsize * (3 * shape.mlp_width + 4 * shape.hidden_size)),
            Allocation("logits", rows * shape.vocab_size * 4 * 3),
            key=lambda term: term.size,
        )
        return [Allocation(f"KV cache of {rows} samples", cached * shape.kv_bytes_per_token), transient]

    def _loading(self) -> MemoryNeed:
        whole = Allocation("the whole model, before ZeRO partitions it", self.shape.weight_bytes)
        return MemoryNeed("each trainer GPU, while the model loads", [whole, *self.footprint.model_copies(), _CUDA])

    def _replica(self, gpus: int) -> MemoryNeed:
        """vLLM refuses to start unless its cache holds one sequence of the full context."""
        shape, share = self.shape, self.placement.memory_share()
        kv_cache = self._context * shape.kv_bytes_per_token
        terms = [
            Allocation("weights", shape.weight_bytes / gpus, measured=False),
            Allocation(f"KV cache of one sample of {self._context:,} tokens", kv_cache / gpus, measured=False),
            _VLLM_RUNTIME,
        ]
        return MemoryNeed(f"each vLLM GPU, of which it takes {share:.0%}", terms, share)

    def host(self) -> MemoryNeed:
        config, shape, placement = self.config, self.shape, self.placement
        ranks, replicas = len(placement.trainer), len(placement.replicas)
        synced = config.samples_remotely and not config.lora.rank
        replica_weights = replicas * shape.weight_bytes
        resident = [
            *(Allocation(term.name, ranks * term.size, term.measured) for term in self.footprint.offloaded()),
            Allocation("the copy that finds what changed", synced * shape.itemsize * sum(shape.trained)),
            Allocation("vLLM's copies for patches", synced * replica_weights, measured=False),
            Allocation("vLLM's weights while it sleeps", placement.sleeps * replica_weights, measured=False),
        ]
        # The largest tensor's master weights and moments go into a checkpoint's shard together.
        shard = min(_SHARD_BYTES + 12 * max(shape.trained), 12 * sum(shape.trained))
        merged = 4 * shape.parameters if config.lora.rank else 0
        phases = [
            [Allocation("the model, as each rank loads it", ranks * shape.weight_bytes, measured=False)],
            [*resident, Allocation("a shard being saved", shard, measured=False)],
            [*resident, Allocation("merging the adapter", merged, measured=False)],
        ]
        processes = Allocation("Python and its libraries", _PROCESS_BYTES * (ranks + replicas + 1), measured=False)
        return MemoryNeed("the host's memory", [*max(phases, key=total_bytes), processes])

    def disk(self) -> MemoryNeed:
        """Returns the size of the run's folder, without the audit."""
        config, shape, checkpoint = self.config, self.shape, self.config.checkpoint
        trained = sum(shape.trained)
        saved = shape.itemsize * trained if config.lora.rank else shape.weight_bytes
        # The oldest checkpoint goes only when the newest is whole.
        kept = checkpoint.keep + 1 if checkpoint.every or checkpoint.minutes else int(checkpoint.final)
        keeps_best = bool(config.eval.every and (config.data.eval or config.data.holdout))
        served = 2 if config.lora.rank else 2.5  # the old version with its patches, and the new one
        terms = [
            Allocation(f"{kept} checkpoint{'s' * (kept != 1)}", kept * (saved + 12 * trained)),
            Allocation("the final model", saved + 4 * (shape.parameters - trained) if config.lora.rank else saved),
            Allocation("the best model", saved * keeps_best),
            Allocation("weights on their way to the sampler", saved * config.samples_remotely),
            Allocation("the inference service's weights", served * saved * bool(config.vllm.replicas)),
        ]
        return MemoryNeed("the disk", terms)
