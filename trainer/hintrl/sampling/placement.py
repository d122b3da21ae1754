"""Places the run's vLLM replicas on GPUs, and decides how much of each GPU's memory they may take."""

import argparse
import os
import shlex
from collections import Counter
from dataclasses import dataclass
from typing import Self

from hintrl.config.settings import TRAINER_GPU, SamplingConfig, VllmConfig
from hintrl_client import InputError
from hintrl_services.inference.vllm.launcher import same_gpu, visible_gpus

_COLOCATED_MEMORY_SHARE = 0.4
_DEDICATED_MEMORY_SHARE = 0.9


def local_ranks() -> int:
    """Returns the number of ranks that torchrun or deepspeed has started on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)


@dataclass(frozen=True)
class Placement:
    config: VllmConfig
    trainer: list[str]
    """The GPUs of this machine's ranks, as CUDA_VISIBLE_DEVICES names them."""
    overlapping: bool = False
    """Whether the sampler is to work during updates, which it can only on other GPUs."""

    @classmethod
    def of(cls, config: SamplingConfig) -> Self:
        """Returns the placement in this process's environment."""
        visible, ranks = visible_gpus(), local_ranks()
        trainer = list(map(str, range(ranks))) if visible is None else visible[:ranks]
        return cls(config.vllm, trainer, bool(config.rollout.overlapping_setting))

    @property
    def replicas(self) -> list[str]:
        """Each replica's CUDA_VISIBLE_DEVICES, or `cpu`."""
        named = self.config.replicas
        if TRAINER_GPU in named and not self.trainer:
            raise InputError(f'vllm.replicas has "{TRAINER_GPU}", but CUDA_VISIBLE_DEVICES leaves the trainer no GPU')
        return [gpus for replica in named for gpus in (self.trainer if replica == TRAINER_GPU else [replica])]

    @property
    def _gpus(self) -> list[str]:
        return [gpu for replica in self.replicas if replica != "cpu" for gpu in replica.split(",")]

    @property
    def colocated(self) -> bool:
        """Whether a replica is on a GPU of the trainer's."""
        return any(self._may_be_same(ours, theirs) for ours in self.trainer for theirs in self._gpus)

    def _may_be_same(self, one: str, other: str) -> bool:
        if one.isdecimal() != other.isdecimal():  # a number may be any UUID's, unless the settings rule that out
            return not self.overlapping
        return same_gpu(one, other)

    @property
    def sleeps(self) -> bool:
        return self.colocated if self.config.sleep is None else self.config.sleep

    @property
    def max_replicas_per_gpu(self) -> int:
        return max(Counter(self._gpus).values(), default=0)

    def memory_cap(self, *, beside_model: bool) -> float | None:
        """Returns each replica's default --gpu-memory-utilization, or None if all have their GPUs to themselves.

        `beside_model` is whether this process keeps a model of its own on the trainer's GPU.
        """
        per_gpu = self.max_replicas_per_gpu
        if per_gpu and beside_model and (self.colocated or self.sleeps):
            return round(_COLOCATED_MEMORY_SHARE / per_gpu, 3)
        return round(_DEDICATED_MEMORY_SHARE / per_gpu, 3) if per_gpu > 1 else None

    def memory_share(self) -> float:
        """Returns the share of a GPU that a replica takes: from `vllm.args`, else the cap, else `vllm.command`."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        names = ("--gpu-memory-utilization", "--gpu_memory_utilization", "--device-memory-utilization")
        parser.add_argument(*names, dest="share", type=float)
        try:
            in_args, in_command = (
                parser.parse_known_args(words)[0].share
                for words in (self.config.args, shlex.split(self.config.command))
            )
        except argparse.ArgumentError as error:
            raise InputError(f"vLLM's {names[0]} takes a number: {error.message}") from error
        share: float = in_args or self.memory_cap(beside_model=True) or in_command or 1.0
        return share
