"""AdamW under DeepSpeed, for updates made of any number of micro-batches."""

import logging
import math
import os
import sys
from contextlib import redirect_stdout
from typing import Any

import torch
from torch import Tensor

from hintrl.config import LearnerConfig, OptimizerConfig
from hintrl.learner.ranks import Ranks
from hintrl_client import HintrlError


def _import_deepspeed(device: torch.device) -> Any:
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    with redirect_stdout(sys.stderr):  # its logger keeps the stream that it finds, and stdout is for results
        import deepspeed
    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    # Otherwise a first start on a CPU compiles a shared-memory all-reduce for over a minute. gloo's will do.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


class ZeroEngine:
    def __init__(
        self, module: torch.nn.Module, optimizer: OptimizerConfig, learner: LearnerConfig, ranks: Ranks
    ) -> None:
        self._ranks = ranks
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        bf16 = any(parameter.dtype == torch.bfloat16 for parameter in self._parameters)
        self._stage = learner.zero_stage
        if self._stage is None:
            self._stage = 2 if bf16 or learner.offload or ranks.size > 1 else 0
        if bf16 and self._stage == 0:
            self._stage = 1  # the first stage at which DeepSpeed adds up gradients in float32
        # torch's fused AdamW needs no compiler, unlike DeepSpeed's own, and runs on the CPU too.
        adam = torch.optim.AdamW(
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
                "reduce_bucket_size": min(50_000_000, sum(p.numel() for p in self._parameters)),
                "offload_optimizer": {"device": "cpu" if learner.offload else "none"},
            },
        }
        deepspeed = _import_deepspeed(ranks.device)
        with redirect_stdout(sys.stderr):
            self.engine, *_ = deepspeed.initialize(model=module, optimizer=adam, config=settings)
        self.engine.eval()

    def forward(self, *inputs: Any) -> Tensor:
        output: Tensor = self.engine(*inputs)
        return output

    def backward(self, loss: Tensor, *, last: bool) -> None:
        """Add the gradient of this micro-batch's share of the update's loss."""
        self.engine.set_gradient_accumulation_boundary(last)
        self.engine.backward(loss * self._ranks.size)  # DeepSpeed averages over ranks, and shares must add up

    def step(self, lr: float) -> float:
        """Take the update. Returns the gradient's norm before clipping."""
        for group in self.engine.optimizer.param_groups:
            group["lr"] = lr
        if self._stage == 0:  # DeepSpeed reports no norm at this stage
            norm = torch.nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
            self.engine.step()
        else:
            self.engine.step()
            norm = self.engine.get_global_grad_norm()
        if not 0 <= float(norm) < math.inf:
            raise HintrlError("the gradient is not finite, so training has diverged. Lower optimizer.lr.")
        return float(norm)
