"""Trains the tiny model as the user's config would train theirs, resumes it, and reports each check."""

import logging
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hintrl.audit.environment import environment
from hintrl.cli.doctor import run_checks, tiny_task
from hintrl.cli.doctor.diagnosis import FAILED, OK, SKIPPED, Check, run_check
from hintrl.cli.doctor.live_service import check_live_service
from hintrl.cli.doctor.run_results import checkpoint
from hintrl.config.loading import parse_section
from hintrl.config.settings import Config
from hintrl.learner.ranks import init_distributed
from hintrl.learner.zero import zero_stage
from hintrl.runtime.stopping import StoppedError
from hintrl.stack.child_process import open_service
from hintrl.training.launch import launch
from hintrl.training.preflight import StartMode
from hintrl.training.run_folder import RunFolder
from hintrl_client import HintrlError, InputError
from hintrl_engine.model.loading import load_model

log = logging.getLogger(__name__)

# Large enough that one update moves the log-probs far more than bfloat16's rounding does.
_LR = 5e-4
_LORA_ALPHA = 128

_CHECKS: dict[str, Callable[[Config], str]] = {
    "sampling": run_checks.sampling,
    "grading": run_checks.grading,
    "hinted retries": run_checks.hints,
    "log-probs": run_checks.logprobs,
    "update": run_checks.update,
    "sync": run_checks.sync,
}


def check_training(user: Config | None) -> list[Check]:
    """Runs the checks in a temporary folder, which is kept only if a check of the tiny run has failed."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("doctor --train runs on one rank. Start it without torchrun or deepspeed.")
    with redirect_stdout(sys.stderr), ExitStack() as clean_up:  # DeepSpeed announces itself on standard output
        rows = [Check("versions", OK, _versions())]
        if user and user.services.inference_url:
            rows += check_live_service(user, user.services.inference_url)
        folder = Path(tempfile.mkdtemp(prefix="hintrl-doctor-"))
        clean_up.callback(shutil.rmtree, folder, ignore_errors=True)
        results = _run_all(user, folder)
        if any(check.state == FAILED for check in results):
            clean_up.pop_all()
            results.append(Check("files", OK, f"the tiny run, with any log of vLLM's, is kept in {folder}"))
    return rows + results


def _versions() -> str:
    found = environment()
    packages = ", ".join(f"{name} {version}" for name, version in found["packages"].items())
    return f"{found['platform']}; {packages}; CUDA {torch.version.cuda or 'none'}"


def _run_all(user: Config | None, folder: Path) -> list[Check]:
    """Trains, checks, resumes and checks again. Once a stage has failed, the checks that need it are skipped."""
    rows: list[Check] = []
    stage = "set-up"
    try:
        with ExitStack() as services:
            config, packing = _prepare(user, folder, services)
            rows += [Check("set-up", OK, _describe(config)), packing]
            stage = "training"
            _train(config, StartMode.FRESH)
            rows.append(Check("training", OK, f"{run_checks.STEPS} steps of HINT"))
            rows += [run_check(name, check, config) for name, check in _CHECKS.items()]
            stage = "resume"
            unbroken = run_checks.LastStep.read(config)
            _forget_last_step(config)
            _train(config, StartMode.RESUME)
            rows.append(run_check("resume", run_checks.resume, config, unbroken))
    except StoppedError as error:
        raise KeyboardInterrupt from error
    except Exception as error:  # whatever goes wrong on this machine is what the report is for
        expected = isinstance(error, HintrlError)
        if not expected:
            log.exception("the tiny run has failed")
        cause = str(error).partition(". --resume")[0] if expected else f"{type(error).__name__}: {error}"
        rows.append(Check(stage, FAILED, cause.strip().partition("\n")[0]))
        done = {row.name for row in rows}
        rows += [Check(name, SKIPPED, f"{stage} has failed") for name in (*_CHECKS, "resume") if name not in done]
    return rows


def _prepare(user: Config | None, folder: Path, services: ExitStack) -> tuple[Config, Check]:
    """Makes the model and the problems, and starts the services. Returns their config, and whether it is packed."""
    replicas = user.vllm.replicas if user else []
    tiny_task.write_model(folder / "model", math.lcm(*(len(gpus.split(",")) for gpus in replicas)))
    problems = tiny_task.write_problems(folder / "problems.jsonl")
    model = load_model(str(folder / "model"), init_distributed().device, user.model.precision if user else "auto")
    precision = str(next(model.parameters()).dtype).removeprefix("torch.")
    fault = model.unpackable_reason
    packing = Check("packing", FAILED if fault else OK, fault or "packed rows agree with plain")
    values: dict[str, Any] = {
        "output": str(folder / "run"),
        "steps": run_checks.STEPS,
        "model": {"name": str(folder / "model"), "precision": precision},
        "data": {"train": str(folder / "problems.jsonl")},
        "prompt": tiny_task.PROMPT,
        "rollout": {"prompts": problems, "group_size": 12, "max_tokens": 32, "cut_off": "grade"},
        "optimizer": {"lr": _LR},
        "checkpoint": {"every": 1, "keep": run_checks.STEPS},
        "services": _start_services(user, folder, precision, services),
    }
    if user:
        values["model"]["share_prefixes"] = user.model.share_prefixes
        values["rollout"]["cuda_graphs"] = user.rollout.cuda_graphs
        values["lora"] = {"rank": user.lora.rank, "alpha": _LORA_ALPHA}
        values |= {"learner": user.learner.model_dump(), "vllm": user.vllm.model_dump()}
    return parse_section(Config, values, "the doctor's config"), packing


def _start_services(user: Config | None, folder: Path, precision: str, stack: ExitStack) -> dict[str, Any]:
    """Returns the settings of [services]. A named hint service only screens, as each problem has its own hint."""

    def start(name: str, url: str | None, **variables: object) -> str:
        return stack.enter_context(open_service(name, url, variables)).url

    reward_url, hints_url = (user.services.reward_url, user.services.hints_url) if user else (None, None)
    settings: dict[str, Any] = {
        "reward_url": start("reward", reward_url or os.environ.get("HINTRL_REWARD_URL") or None),
        "hints_url": start("hints", hints_url, database_url=f"sqlite:///{folder}/hints.db", teacher_url=""),
        "retry_for": 10,
    }
    if user is None or user.services.inference_url:
        (shared := folder / "shared").mkdir()
        folders = {"model": folder / "model", "weights_dir": folder / "served", "shared_dir": shared}
        no_vllm = {"vllm_urls": "", "vllm_replicas": ""}
        settings["inference_url"] = start("inference", None, precision=precision, **folders, **no_vllm)
        if user and user.services.weights_dir:
            settings["weights_dir"] = str(shared)
    return settings


def _describe(config: Config) -> str:
    ranks, precision = init_distributed(), config.model.precision
    stage = zero_stage(config.learner, ranks.size, bf16=precision == "bfloat16")
    parts = [f"{precision} on {ranks.device}", f"ZeRO-{stage}"]
    if config.learner.offload:
        parts.append("offload")
    if config.lora.rank:
        parts.append(f"LoRA of rank {config.lora.rank}")
    if config.vllm.replicas:
        parts.append(f"sampled by vLLM on {' and '.join(config.vllm.replicas)}")
    elif config.services.inference_url:
        way = "a shared folder" if config.services.weights_dir else "upload"
        parts.append(f"sampled by an inference service of the doctor's own, which gets weights by {way}")
    else:
        parts.append("sampled by the built-in engine")
    return ", ".join(parts)


def _train(config: Config, start: StartMode) -> None:
    with launch(config, start):
        log.info("checking the tiny run")


def _forget_last_step(config: Config) -> None:
    """Leaves the folder as that of a run which was killed before it saved its last step."""
    output = RunFolder(config.output)
    for folder in filter(Path.is_dir, (checkpoint(config, run_checks.STEPS), output.model, output.adapter)):
        shutil.rmtree(folder)
    if manifest := output.read_manifest():
        output.write_manifest(replace(manifest, finished_steps=None))
