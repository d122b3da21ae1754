"""Holds the estimate of memory to what torch allocates on a CPU, on one rank and on two.

    python benchmarks/memory.py [--only TEXT]

Each case takes two steps of two micro-batches a rank. The models are real shapes with every width divided by 32, and
fewer layers. DeepSpeed's buckets shrink with them, so that the same tensors overflow a bucket as at the real size.
"""

import argparse
import gc
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from unittest import mock

import numpy as np
import torch
import transformers

from hintrl.cli.fit_report import estimate_run
from hintrl.config.loading import parse_section
from hintrl.config.settings import Config
from hintrl.learner.footprint import Footprint, total_bytes
from hintrl.learner.ranks import Ranks, init_distributed
from hintrl.learner.zero import ZeroSettings
from hintrl.records.training_sample import LossScales, MiniBatch, TrainingSample
from hintrl.training.memory_estimate import shape_of
from hintrl.training.workers import build_worker, workload_of
from hintrl_engine.decoding.rows import DecodeRow
from hintrl_engine.decoding.shared_batch import SharedBatch
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.sampler import SampleRequest

TOLERANCE = 0.15
SHRINK = 32
_PROMPT, _LONGEST = 4, 4096 // SHRINK

_SIZES = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size".split()
_EXPERTS = {"num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 48}
_LINEAR = {"linear_num_key_heads": 1, "linear_num_value_heads": 2, "head_dim": 64}
_LINEAR |= {"linear_key_head_dim": 64, "linear_value_head_dim": 64}
SHAPES = {
    "Qwen2.5-7B": ("qwen2", (112, 592, 8, 7, 1, 4752), {"tie_word_embeddings": False}),
    "Qwen2.5-1.5B": ("qwen2", (48, 280, 12, 6, 1, 4748), {"tie_word_embeddings": True}),
    "Qwen3-4B": ("qwen3", (80, 304, 8, 8, 2, 4748), {"tie_word_embeddings": True, "head_dim": 16}),
    "Qwen3-30B-A3B": ("qwen3_moe", (64, 192, 6, 8, 1, 4748), _EXPERTS | {"head_dim": 16}),
    "Qwen3.5-4B": ("qwen3_5_text", (80, 288, 8, 2, 1, 7760), _LINEAR | {"tie_word_embeddings": True}),
    "Gemma-3-4B": ("gemma3_text", (80, 320, 6, 4, 2, 8192), {"head_dim": 16, "sliding_window": 32}),
}


@dataclass(frozen=True)
class Case:
    shape: str
    precision: str = "float32"
    stage: int = 0
    tokens: int = 128
    """Of a micro-batch."""
    offload: bool = False
    lora: bool = False
    kl: bool = False
    entropy: bool = False
    distil: bool = False
    checkpointing: bool = True
    chunk: int = 512 // SHRINK

    def __str__(self) -> str:
        options = {"offload": self.offload, "LoRA": self.lora, "KL": self.kl, "entropy": self.entropy}
        options |= {"distillation": self.distil, "no checkpointing": not self.checkpointing}
        named = [f"ZeRO-{self.stage}", *(name for name, chosen in options.items() if chosen), f"{self.tokens} tokens"]
        return f"{self.shape}, {self.precision}, {', '.join(named)}"

    def settings(self) -> dict[str, dict[str, object]]:
        learner = {"zero_stage": self.stage, "offload": self.offload, "activation_checkpointing": self.checkpointing}
        learner |= {"micro_batch_tokens": self.tokens, "logit_chunk": self.chunk}
        objective = {"kl": 0.1 * self.kl, "entropy_bonus": 0.01 * self.entropy}
        lengths = {"prompt": {"max_tokens": _PROMPT}, "rollout": {"max_tokens": min(self.tokens, _LONGEST) - _PROMPT}}
        lengths["guidance"] = {"name": "distil" if self.distil else "hint"}
        return {"learner": learner, "lora": {"rank": 2 * self.lora}, "objective": objective} | lengths


_ZERO = [(1, False), (1, True), (2, False), (2, True), (3, False), (3, True)]
ON_ANY_RANKS = [
    *(Case("Qwen2.5-7B", "float32", stage, offload=offload) for stage, offload in [(0, False), *_ZERO]),
    *(Case("Qwen2.5-7B", "bfloat16", stage, 64, offload=offload) for stage, offload in _ZERO),
    Case("Qwen2.5-1.5B", "bfloat16", 2, 256, kl=True),
    Case("Qwen2.5-1.5B", "bfloat16", 3, 256, lora=True, kl=True),
    Case("Qwen3-30B-A3B", "float32", 3, 256),
]
ON_ONE_RANK = [
    Case("Qwen2.5-7B", "float32", 0, 1024),
    Case("Qwen2.5-7B", "float32", 0, 512, lora=True, kl=True),
    Case("Qwen2.5-1.5B", "bfloat16", 2, 512, lora=True),
    Case("Qwen2.5-1.5B", "bfloat16", 2, 256, lora=True, checkpointing=False),
    Case("Qwen2.5-1.5B", "float32", 0, 256, lora=True, chunk=128),
    Case("Qwen2.5-1.5B", "float32", 0, 256, lora=True, entropy=True, chunk=128),
    Case("Qwen2.5-1.5B", "float32", 0, 256, distil=True),
    Case("Qwen2.5-1.5B", "float32", 0, 1024, lora=True, distil=True),
    *(
        case
        for shape in SHAPES
        for case in (
            Case(shape, "float32", 0, 256, checkpointing=False),
            Case(shape, "bfloat16", 2, 128, checkpointing=False),
            Case(shape, "float32", 0, 1024, lora=True),
        )
    ),
]
SAMPLING = [("Qwen3-4B", "float32", 32, 128), ("Qwen2.5-7B", "float32", 64, 128), ("Qwen3-4B", "bfloat16", 64, 64)]


def peak_allocated(work: Callable[[], object]) -> int:
    """The most bytes of tensors that exist at once while `work` runs, of those that it allocates."""
    gc.collect()
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as run:
        torch.autograd._enable_record_function(False)  # allocations only, and no operators
        work()
        torch.autograd._enable_record_function(True)
    events = [event for event in run.kineto_results.experimental_event_tree() if event.name == "[memory]"]
    sizes, allocated, peak = {}, 0, 0
    for block in (event.extra_fields for event in sorted(events, key=lambda event: event.start_time_ns)):
        allocated -= sizes.pop(block.ptr, 0)  # 0 for a new block, and for one that an earlier case left behind
        if block.alloc_size > 0:
            sizes[block.ptr] = block.alloc_size
            allocated += block.alloc_size
        peak = max(peak, allocated)
    return peak


def _settle_collectives() -> None:
    """The profiler misses a tensor that one of gloo's threads frees, so each collective waits until they let go."""

    def settled(collective: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            work = collective(*arguments, **options)
            work.wait()
            time.sleep(0.002)
            return work

        return call

    group = torch.distributed.ProcessGroup
    for name in dir(group):
        if name.lstrip("_").startswith(("allreduce", "allgather", "all_gather", "reduce", "broadcast", "alltoall")):
            setattr(group, name, settled(getattr(group, name)))


@contextmanager
def _configured(shape: str, precision: str, **settings: object) -> Iterator[Config]:
    """A run's config, whose model is a folder with only a config.json."""
    family, sizes, options = SHAPES[shape]
    with tempfile.TemporaryDirectory() as folder:
        named = dict(zip(_SIZES, sizes, strict=True))
        transformers.AutoConfig.for_model(family, **named, **options).save_pretrained(folder)
        model = {"name": folder, "precision": precision}
        yield parse_section(Config, settings | {"output": "-", "model": model, "data": {"train": "-"}}, "the case")


def _network(config: Config) -> torch.nn.Module:
    torch.manual_seed(0)
    architecture = transformers.AutoConfig.from_pretrained(config.model.name)
    architecture.name_or_path = ""  # there are no weights in that folder for a learner to look at
    return transformers.AutoModelForCausalLM.from_config(architecture, dtype=getattr(torch, config.model.precision))


def _samples(slot: int, tokens: int, distil: bool) -> list[TrainingSample]:
    """Two micro-batches' worth of responses of full length."""
    rng, length = np.random.default_rng(slot), min(tokens, _LONGEST) - _PROMPT
    prompt, logprobs = tuple(rng.integers(4000, size=_PROMPT).tolist()), np.zeros(length, np.float32)
    responses = rng.integers(4000, size=(tokens // length * 2, length), dtype=np.int32)
    hinted = (*prompt, 7) if distil else None
    return [
        TrainingSample(slot, n, prompt, row, logprobs, n % 2 - 0.5, teacher_prompt=hinted)
        for n, row in enumerate(responses)
    ]


def _shrunk(*arguments: object, of: Callable[..., ZeroSettings] = ZeroSettings.of, **options: object) -> ZeroSettings:
    zero, real = of(*arguments, **options), of(*arguments[:2], 10**12, **options)
    sizes = {name: getattr(real, name) // SHRINK**2 for name in ("prefetch", "live", "sub_group")}
    return replace(zero, bucket=min(zero.bucket, real.bucket // SHRINK**2), **sizes)


def compare_update(case: Case, ranks: Ranks) -> tuple[float, int]:
    """The estimate of an update's peak, and the peak. On a CPU, the device and the host are one."""

    def train() -> None:
        worker = build_worker(CausalModel(_network(config)), config, ranks)
        for _ in range(2):
            samples = [sample for slot in range(ranks.size) for sample in _samples(slot, case.tokens, case.distil)]
            worker.step(
                config.optimizer.lr, [MiniBatch(samples, LossScales(groups=1 / len(samples), demonstrations=0))]
            )

    shrunk = mock.patch.object(ZeroSettings, "of", _shrunk)
    with shrunk, _configured(case.shape, case.precision, **case.settings()) as config:
        footprint = Footprint.of(shape_of(config), config.learner, workload_of(config), ranks.size)
        peak = peak_allocated(train)
    terms = [*footprint.resident(), *footprint.gradients(), *footprint.working(case.tokens)]
    terms += [term for term in footprint.offloaded() if term.measured]
    return total_bytes(terms), max(ranks.all_gather(peak))


def compare_sampling(shape: str, precision: str, prompt: int, response: int) -> tuple[float, int]:
    """The same for the built-in engine, without the weights. Every prompt and every response is of full length."""
    rollout = {"prompts": 4, "group_size": 8, "max_rows": 32, "max_tokens": response}
    with _configured(shape, precision, rollout=rollout, prompt={"max_tokens": prompt}) as config:
        estimate, model = estimate_run(config, ranks=1), CausalModel(_network(config))
    prompts = [tuple(random.Random(number).choices(range(4000), k=prompt)) for number in range(4)]
    requests = [SampleRequest(tokens, (0,), 1.0, response, frozenset()) for tokens in prompts for _ in range(8)]

    @torch.inference_mode()
    def sample() -> None:
        batch = SharedBatch(model)
        batch.add([DecodeRow(request, np.random.default_rng(seed)) for seed, request in enumerate(requests)])
        while batch.rows:
            batch.step()

    return total_bytes(estimate.builtin_engine(free=1e12)), peak_allocated(sample)


def _comparisons(ranks: Ranks) -> Iterator[tuple[str, Callable[[], tuple[float, int]]]]:
    for case in ON_ANY_RANKS + ON_ONE_RANK * (ranks.size == 1):
        yield str(case), partial(compare_update, case, ranks)
    for case in SAMPLING * (ranks.size == 1):
        yield "{}, {}, sampling {} + {} tokens".format(*case), partial(compare_sampling, *case)


def _measure(only: str) -> None:
    """One rank's part. Rank 0 prints the table's rows."""
    ranks = init_distributed()
    if ranks.size > 1:
        _settle_collectives()
    for name, compare in _comparisons(ranks):
        if re.search(only, name):
            estimate, peak = compare()
            cells = [name, ranks.size, f"{estimate / 1e6:.1f}", f"{peak / 1e6:.1f}", f"{estimate / peak - 1:+.1%}"]
            if ranks.rank == 0:
                print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", default="", help="run the cases whose names match this regular expression")
    only = parser.parse_args().only
    if "RANK" in os.environ:
        return _measure(only)
    print("| case | ranks | estimate, MB | peak, MB | error |\n|---|---|---|---|---|", flush=True)
    torchrun, errors = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"], []
    for size in (1, 2):
        command = [*torchrun, f"--nproc-per-node={size}", *sys.argv]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for row in (line for line in process.stdout if line.startswith("|")):
                print(row, end="", flush=True)
                errors.append(float(row.split()[-2].removesuffix("%")) / 100)
        if process.returncode:
            sys.exit(process.returncode)
    print(f"{len(errors)} cases, with errors from {min(errors):+.1%} to {max(errors):+.1%}")
    sys.exit(max(map(abs, errors)) > TOLERANCE)


if __name__ == "__main__":
    main()
