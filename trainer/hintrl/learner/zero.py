"""AdamW under DeepSpeed, with gradient accumulation over any number of micro-batches."""

import logging
import math
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from hintrl.config.settings import LearnerConfig, OptimizerConfig
from hintrl.learner.ranks import Ranks
from hintrl_client import HintrlError

MOMENTS = ("exp_avg", "exp_avg_sq")
MASTER = "master"


class DivergedError(HintrlError):
    def __init__(self) -> None:
        super().__init__("the gradient is not finite, so training has diverged. Lower optimizer.lr.")


def zero_stage(learner: LearnerConfig, ranks: int, *, bf16: bool) -> int:
    if learner.zero_stage is None:
        return 2 if bf16 or learner.offload or ranks > 1 else 0
    # 1 is the first stage at which DeepSpeed adds up gradients in float32.
    return max(learner.zero_stage, 1) if bf16 else learner.zero_stage


@dataclass(frozen=True)
class ZeroSettings:
    """The settings of DeepSpeed that decide its memory. Sizes are in elements."""

    stage: int
    offload: bool
    ranks: int
    bucket: int
    """The size of the buckets in which gradients are reduced."""
    prefetch: int = 50_000_000
    """How far ahead ZeRO-3 gathers weights."""
    live: int = 1_000_000_000
    """The most weights that ZeRO-3 keeps gathered."""
    sub_group: int = 1_000_000_000
    """The weights that ZeRO-3 gives Adam at a time."""
    all_reduce: int = 500_000_000
    """The bucket where gradients are not partitioned. DeepSpeed has no setting for it."""

    @property
    def reduces(self) -> bool:
        """Whether DeepSpeed reduces gradients. On one rank at stage 0, that would only copy them out and back."""
        return self.stage > 0 or self.ranks > 1

    @classmethod
    def of(cls, learner: LearnerConfig, ranks: int, trained: int, *, bf16: bool) -> Self:
        return cls(zero_stage(learner, ranks, bf16=bf16), learner.offload, ranks, bucket=min(50_000_000, trained))


def _import_deepspeed(device: torch.device) -> Any:
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    with redirect_stdout(sys.stderr):  # its logger keeps the stream that it finds, and stdout is for results
        import deepspeed
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", r"`torch\.(distributed|jit)\.\w+` is deprecated")  # in DeepSpeed's own calls
    # Otherwise a first start on a CPU compiles a shared-memory all-reduce for over a minute. gloo's will do.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


def _gradient_or_zeros(parameter: Tensor) -> Tensor:
    """Gives an unused parameter a gradient, as a reduction does. Otherwise Adam would skip its momentum and decay."""
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


class ZeroEngine:
    def __init__(
        self, module: torch.nn.Module, optimizer: OptimizerConfig, learner: LearnerConfig, ranks: Ranks
    ) -> None:
        self._ranks = ranks
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        bf16 = any(parameter.dtype == torch.bfloat16 for parameter in self._parameters)
        size = sum(parameter.numel() for parameter in self._parameters)
        zero = ZeroSettings.of(learner, ranks.size, size, bf16=bf16)
        self._stage = zero.stage
        self.updates = 0
        # ZeRO finds out about a non-finite gradient only as it applies it. This sum tells beforehand.
        self._gradient_sum = torch.zeros((), device=ranks.device)
        if self._stage:
            for parameter in self._parameters:
                parameter.register_hook(self._add_to_sum)
        # torch's fused AdamW needs no compiler, unlike DeepSpeed's own, and runs on the CPU too.
        self._adam = torch.optim.AdamW(
            self._parameters,
            lr=optimizer.lr,
            betas=(optimizer.beta1, optimizer.beta2),
            eps=optimizer.eps,
            weight_decay=optimizer.weight_decay,
            fused=True,
        )
        settings = {
            "train_micro_batch_size_per_gpu": 1,
            "gradient_accumulation_steps": 1,  # `backward` says where an update ends
            "gradient_clipping": optimizer.max_grad_norm,
            "bf16": {"enabled": bf16},
            "data_types": {"grad_accum_dtype": "fp32"},
            "zero_force_ds_cpu_optimizer": False,
            "zero_optimization": {
                "stage": self._stage,
                "reduce_bucket_size": zero.bucket,
                "sub_group_size": zero.sub_group,
                "stage3_prefetch_bucket_size": zero.prefetch,
                "stage3_max_live_parameters": zero.live,
                "stage3_max_reuse_distance": zero.live,
                "stage3_param_persistence_threshold": min(100_000, size // 200),
                "offload_optimizer": {"device": "cpu" if learner.offload else "none"},
            },
        }
        self._deepspeed = _import_deepspeed(ranks.device)
        with redirect_stdout(sys.stderr):
            self.engine, *_ = self._deepspeed.initialize(model=module, optimizer=self._adam, config=settings)
        self.engine.eval()
        self.engine.enable_backward_allreduce = zero.reduces
        self._max_grad_norm, self._gradient_factor = optimizer.max_grad_norm, 1.0
        self._adam.register_step_pre_hook(self._apply_gradient_factor)

    def forward(self, *inputs: Any) -> Any:
        return self.engine(*inputs)

    def backward(self, loss: Tensor, *, last: bool) -> None:
        """Accumulates the gradient of a micro-batch's share of the loss. `last` marks the update's final one."""
        self.engine.set_gradient_accumulation_boundary(last)
        self.engine.backward(loss * self._ranks.size)  # DeepSpeed averages over ranks, and shares must add up

    def scale_gradient(self, factor: float) -> None:
        """Multiplies the accumulated gradient, for the `step` that follows.

        ZeRO keeps it in another form at each stage, and hands it to Adam already clipped. So the factor is applied
        there, and the limit of the clipping is divided by it.
        """
        if self._stage:
            self._gradient_factor, self.engine.optimizer.clip_grad = factor, self._max_grad_norm / factor
        else:
            for parameter in self._parameters:
                if parameter.grad is not None:
                    parameter.grad.mul_(factor)

    def step(self, lr: float) -> float:
        """Takes the update, and returns the gradient's norm before clipping."""
        for group in self.engine.optimizer.param_groups:
            group["lr"] = lr
        if self._stage == 0:  # DeepSpeed reports no norm at this stage
            norm = torch.nn.utils.get_total_norm(list(map(_gradient_or_zeros, self._parameters)))
        else:
            norm = self._gradient_sum
        if not all(self._ranks.all_gather(bool(norm.isfinite()))):
            raise DivergedError
        self.updates += 1  # first, since an update that breaks off has changed some weights
        self.engine.step()
        self._gradient_sum.zero_()
        grad_norm = float(self.engine.get_global_grad_norm() if self._stage else norm) * self._gradient_factor
        if self._gradient_factor != 1:
            self.scale_gradient(1.0)
        if not 0 <= grad_norm < math.inf:  # finite entries whose squares overflow
            raise DivergedError
        return grad_norm

    def full_param(self, parameter: Tensor) -> Tensor:
        """Returns the full parameter. Under ZeRO-3 that is a gathered copy on the CPU, and a collective."""
        if self._stage < 3:
            return parameter.detach()
        with self._deepspeed.zero.GatheredParameters([parameter]):
            return parameter.detach().to("cpu", copy=True)

    def read_state(self, parameter: Tensor, part: str) -> Tensor:
        """Returns the full float32 MASTER weight or one of the MOMENTS. It is a collective."""
        utils = self._deepspeed.utils
        if self._stage == 0:
            value = parameter if part == MASTER else self._adam.state[parameter].get(part, torch.zeros_like(parameter))
        elif part == MASTER:
            value = utils.safe_get_full_fp32_param(parameter)
        else:
            value = utils.safe_get_full_optimizer_state(parameter, part)
        return value.detach()

    def restore(self, read: Callable[[Tensor, str], Tensor], updates: int, noop_update: Callable[[], None]) -> None:
        """Restores what `read_state` gave, under any stage and number of ranks.

        The first `noop_update` makes DeepSpeed create Adam's state. The second makes it copy the master weights into
        the model.
        """
        for parts in ((MASTER,), MOMENTS):
            noop_update()
            for parameter in self._parameters:
                for part in parts:
                    self._write_state(parameter, part, read(parameter, part).to(self._ranks.device))
        for state in self._adam.state.values():
            if "step" in state:
                state["step"].fill_(updates)
        self.updates = updates

    def _write_state(self, parameter: Tensor, part: str, value: Tensor) -> None:
        if self._stage and part == MASTER:
            self._deepspeed.utils.safe_set_full_fp32_param(parameter, value)
        elif self._stage:
            self._deepspeed.utils.safe_set_full_optimizer_state(parameter, value, part)
        elif (target := parameter if part == MASTER else self._adam.state[parameter].get(part)) is not None:
            target.data.copy_(value)

    def _apply_gradient_factor(self, adam: torch.optim.Optimizer, *_: object) -> None:
        for parameter in (parameter for group in adam.param_groups for parameter in group["params"]):
            if self._gradient_factor != 1 and parameter.grad is not None:
                parameter.grad.mul_(self._gradient_factor)

    def _add_to_sum(self, gradient: Tensor) -> None:
        self._gradient_sum += gradient.detach().sum(dtype=torch.float32)
