"""What one rank's learner allocates, term by term. `benchmarks/memory.py` checks it against measured allocations."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from hintrl.config.settings import LearnerConfig
from hintrl.learner.model_shape import ModelShape
from hintrl.learner.zero import ZeroSettings
from hintrl.objectives.distillation import TOP_TOKENS

_LOGIT_COPIES = 3
_ENTROPY_COPIES = 3
_TOP_TOKEN_BYTES = 56
"""For each of the teacher's likeliest tokens: three copies of its id, and the float32 steps of the divergence."""


@dataclass(frozen=True)
class Allocation:
    name: str
    size: float
    """In bytes."""
    measured: bool = True
    """False if a CPU cannot show it, so that it comes from reading a library's source or is an allowance."""


def total_bytes(terms: Iterable[Allocation]) -> float:
    return sum(term.size for term in terms)


@dataclass(frozen=True)
class Workload:
    """The settings outside [learner] that decide the learner's memory."""

    prompt_tokens: int
    response_tokens: int
    lora: bool
    kl_reference: bool
    entropy: bool
    builtin_sampler: bool
    """Whether the built-in engine samples from the learner's model."""
    distils: bool = False

    @property
    def keeps_first_weights(self) -> bool:
        return self.kl_reference or self.distils


@dataclass(frozen=True)
class Footprint:
    """During an update the device holds `resident`, `gradients` and `working` at once."""

    shape: ModelShape
    config: LearnerConfig
    workload: Workload
    zero: ZeroSettings

    @classmethod
    def of(cls, shape: ModelShape, config: LearnerConfig, workload: Workload, ranks: int) -> Self:
        zero = ZeroSettings.of(config, ranks, sum(shape.trained), bf16=shape.itemsize == 2)
        return cls(shape, config, workload, zero)

    @property
    def _partition(self) -> int:
        """The trained elements whose optimizer state this rank has."""
        return math.ceil(sum(self.shape.trained) / (self.zero.ranks if self.zero.stage else 1))

    @property
    def _bf16(self) -> bool:
        return self.shape.itemsize == 2

    @property
    def moments(self) -> int:
        """The bytes of Adam's state, which the first update allocates."""
        return 8 * self._partition

    def max_length(self, response_tokens: int) -> int:
        """Returns the length of the longest prompt with such a response, within the model's context."""
        length = self.workload.prompt_tokens + response_tokens
        return min(length, self.shape.context or length)

    def model_copies(self) -> list[Allocation]:
        """Returns the whole models that rank 0 keeps beside the one that it trains."""
        workload, weights, partitioned = self.workload, self.shape.weight_bytes, self.zero.stage == 3
        reference = workload.keeps_first_weights and (partitioned or not workload.lora)
        return [
            Allocation("distillation's teacher" if workload.distils else "KL reference", weights * reference),
            Allocation("the built-in engine's copy of the model", weights * (partitioned and workload.builtin_sampler)),
        ]

    def resident(self) -> list[Allocation]:
        """Returns what stays on the device between updates."""
        shape, zero = self.shape, self.zero
        weights = shape.weight_bytes / zero.ranks if zero.stage == 3 else shape.weight_bytes
        terms = [Allocation("weights", weights), *self.model_copies()]
        if zero.offload:
            staging = shape.itemsize * max(shape.trained) * (zero.stage < 3)
            return [*terms, Allocation("offload's staging buffer", staging, measured=False)]
        if zero.stage == 3:
            gradients = 4 * self._partition
        else:  # in bfloat16, stage 1 adds whole gradients up in a buffer of its own
            gradients = 4 * sum(shape.trained) * (zero.stage == 1 and self._bf16)
        has_master = self._bf16 or zero.stage in (1, 2)  # otherwise the weights are their own master
        return [
            *terms,
            Allocation("float32 master weights", 4 * self._partition * has_master),
            Allocation("Adam's moments", self.moments),
            Allocation("float32 gradients", gradients),
        ]

    def gradients(self) -> list[Allocation]:
        """Returns what an update adds to the device, from its first backward pass to its end."""
        shape, zero = self.shape, self.zero
        whole, part = sum(shape.trained), self._partition
        if zero.stage == 1 and self._bf16:
            size = 4 * whole + 4 * part if zero.offload else 2 * whole
        elif zero.stage < 2:
            size = 4 * whole
        elif zero.stage == 2:  # offload moves the optimizer, but bfloat16 gradients still add up here in float32
            size = 4 * part * (self._bf16 or not zero.offload)
        else:
            size = 0
        bucket = zero.bucket * (4 if zero.stage == 1 else shape.itemsize) * (zero.stage > 0)
        return [Allocation("gradients", size + bucket, measured=not zero.offload)]

    def offloaded(self) -> list[Allocation]:
        """Returns what offload keeps in the host's memory."""
        if not self.zero.offload:
            return []
        pinned = self._pinned_blocks()
        rounding = sum((1 << (block - 1).bit_length()) - block for block in pinned)
        return [
            Allocation("offloaded optimizer", sum(pinned) + self.moments),
            Allocation("pinned blocks, rounded up to powers of two", rounding, measured=False),
        ]

    def _pinned_blocks(self) -> list[int]:
        shape, zero, part = self.shape, self.zero, self._partition
        if zero.stage == 3:  # the accumulated gradients, and each sub-group's master weights and gradients
            groups, rest = divmod(part, zero.sub_group)
            sub_groups = [zero.sub_group] * groups + ([rest] if rest else [])
            return [4 * part, *(4 * size for size in 2 * sub_groups)]
        # The master weights, their gradients, their way back in the model's precision, and a staging buffer.
        blocks = [4 * part, 4 * part, shape.itemsize * part, shape.itemsize * max(shape.trained)]
        return [*blocks, 4 * part] if zero.stage == 2 and not self._bf16 else blocks

    def working(self, tokens: int) -> list[Allocation]:
        """Returns the temporary allocations at the peak of an update with micro-batches of `tokens`."""
        return max(self._phases(tokens), key=total_bytes)

    def _phases(self, tokens: int) -> list[list[Allocation]]:
        """Returns the allocations at four points of the backward pass, and in the optimizer's step."""
        shape, learner, size = self.shape, self.config, self.shape.itemsize
        if learner.activation_checkpointing:
            kept, recomputed = len(shape.layers) * shape.hidden_size * size, max(shape.layers)
        else:
            kept, recomputed = sum(shape.layers), 0
        at_once = tokens if shape.packed else min(tokens, self.max_length(self.workload.response_tokens))
        name = f"activations of {tokens:,} tokens"
        states = (4 + 3 * size) * shape.hidden_size  # the last norm's, and the copy that is cut into chunks
        backward = 2 * size * (shape.mlp_width + shape.routed_width)
        copies = _LOGIT_COPIES + _ENTROPY_COPIES * self.workload.entropy
        logits = 4 * copies * min(tokens, learner.logit_chunk) * shape.vocab_size
        head = Allocation("the head's gradient", size * shape.trained_head)
        gathered, unreduced = self._gathered_weights(), self._unreduced_gradients()
        in_head = [Allocation(name, tokens * (kept + states)), Allocation("logits", logits), head]
        in_top_layer = [Allocation(name, tokens * kept + at_once * (recomputed + backward)), head]
        in_bottom_layer = [Allocation(name, at_once * (max(shape.layers) + backward)), unreduced]
        in_embedding = [unreduced, Allocation("reducing a gradient", self._reduce_bytes())]
        targets = _TOP_TOKEN_BYTES * min(TOP_TOKENS, shape.vocab_size) * tokens * self.workload.distils
        in_head.append(Allocation("the teacher's likeliest tokens", targets))
        return [
            *([*phase, gathered] for phase in (in_head, in_top_layer, in_bottom_layer, in_embedding)),
            [Allocation("the optimizer's step", self._optimizer_step_bytes())],
        ]

    def _gathered_weights(self) -> Allocation:
        """ZeRO-3 keeps the weights that it will soon use again, and prefetches others through a buffer."""
        shape, zero = self.shape, self.zero
        elements = min(shape.parameters, zero.live + shape.largest_tensor) if zero.stage == 3 and zero.ranks > 1 else 0
        return Allocation("gathered weights", shape.itemsize * elements)

    def _unreduced_gradients(self) -> Allocation:
        """Returns the gradients that stage 2 has not yet added to its accumulated ones, or not yet freed."""
        shape, zero = self.shape, self.zero
        if zero.stage != 2:
            elements = 0
        elif self._bf16 or zero.offload:  # a tensor too large for the bucket keeps its own until the pass ends
            large = sum(tensor for tensor in shape.trained if tensor > zero.bucket)
            elements = min(large, self._partition + max(shape.trained))
        else:
            elements = self._partition
        return Allocation("a micro-batch's gradients", shape.itemsize * elements)

    def _reduce_bytes(self) -> int:
        """A bucket or a larger tensor is flattened and converted to float32. A tied matrix has two gradients."""
        shape = self.shape
        tied = 2 * shape.itemsize * shape.trained_head * shape.tied_embeddings
        largest = max(self.zero.bucket, *shape.trained) if self.zero.stage > 1 else max(shape.trained)
        return max(tied, (shape.itemsize + 4 * self._bf16) * largest)

    def _optimizer_step_bytes(self) -> int:
        """Gradients are flattened for the all-reduce or for Adam, and ZeRO takes each one's norm in float64."""
        shape, zero, part = self.shape, self.zero, self._partition
        if zero.stage == 0 or (zero.stage == 1 and self._bf16 and not zero.offload):
            return shape.itemsize * min(sum(shape.trained), zero.all_reduce) * zero.reduces
        norm = 8 * (max(shape.trained) // zero.ranks if zero.stage == 3 else min(part, max(shape.trained)))
        if zero.offload or (self._bf16 and zero.stage == 2):
            return norm
        return max(norm, 4 * min(part, zero.sub_group) if zero.stage == 3 else 4 * part)
