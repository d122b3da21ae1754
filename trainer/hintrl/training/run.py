"""Puts a run together, and leaves a checkpoint if it ends early."""

import logging
import signal
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from hintrl.audit.writer import RunInfo, record_run
from hintrl.config.settings import Config
from hintrl.learner.ranks import Ranks, init_distributed
from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import open_worker_group, serve_calls
from hintrl.runtime.progress import Progress
from hintrl.runtime.stopping import SIGNALS, StoppedError, StopRequest
from hintrl.training import resuming
from hintrl.training.checkpoints import Checkpoints, adapts_experts
from hintrl.training.loop import Loop
from hintrl.training.preflight import PreparedRun
from hintrl.training.run_folder import RunFolder, RunManifest
from hintrl.training.trackers import open_trackers
from hintrl.training.user_functions import UserFunctions
from hintrl.training.weight_sync import open_policy
from hintrl_client import HintrlError
from hintrl_client.inference_wire import checksum
from hintrl_engine import model_files
from hintrl_engine.model.loading import load_model
from hintrl_engine.model.memory import explain_oom

log = logging.getLogger(__name__)

_BASE_CHECKSUM = "the model's weights"


@dataclass(frozen=True)
class RunResult:
    run_id: int
    best: int | None
    """The step of the model in best/."""


def _join(config: Config, custom: UserFunctions, ranks: Ranks) -> Worker:
    settings = config.model
    with explain_oom("while loading the model. Set lora.rank or learner.offload, or use more ranks."):
        model = load_model(settings.name, ranks.device, settings.precision, share_prefixes=settings.share_prefixes)
        output = RunFolder(Path(config.output).expanduser())
        return Worker(model, config, ranks, custom.loss, adapt_experts=adapts_experts(output))


def _record(plan: PreparedRun) -> RunManifest:
    architecture = model_files.architecture(model_files.load_config(plan.config.model.name))
    inputs = plan.inputs | {
        "the model's config.json": resuming.digest(sorted(architecture.items())),
        _BASE_CHECKSUM: checksum(model_files.digests(model_files.weight_files(plan.config.model.name))),
        "the model's tokenizer": model_files.vocabulary_hash(plan.prompts.tokenizer),
    }
    resuming.check_inputs(plan.previous.inputs if plan.previous else {}, inputs)
    key = plan.previous.key if plan.previous else uuid.uuid4().hex
    return RunManifest(key, plan.config.public(), inputs, checks=plan.checks)


def train(plan: PreparedRun, progress: Progress) -> RunResult:
    """Rank 0's part. Of several ranks, it has joined the others before its checks, so they see if it fails one."""
    config, output = plan.config, plan.output
    progress.begin("loading the model")
    record = _record(plan)
    run = RunInfo(
        record.key, config.run_name, config.method, config.model.name, record.settings, plan.order.steps, record.inputs
    )
    with ExitStack() as stack:
        ranks = init_distributed()
        ranks.broadcast("go")
        team = stack.enter_context(open_worker_group(_join(config, plan.custom, ranks), ranks))
        team.member.on_progress = progress.advance
        if reason := team.member.model.unpackable:
            log.info("sequences go through this model one by one, which is slower: %s", reason)
        stack.enter_context(output.locked())
        if plan.previous is None:
            output.check_free()  # another run may have come and gone since the first look
        checkpoints = Checkpoints(plan, team)
        finished = plan.previous and plan.previous.finished_steps == plan.order.steps and output.model.is_dir()
        if not finished:
            if plan.previous:
                checkpoints.check_resumable(plan.previous)
            if config.vllm.replicas:
                progress.begin(f"starting vLLM, whose logs go to {output.path}")
            policy = open_policy(stack, plan, team, record.key, record.inputs[_BASE_CHECKSUM])
            output.write_record(record)
        with record_run(plan.database, run, config.services.retry_for) as audit:
            if not finished:
                start, stop = (
                    checkpoints.restore(audit) if plan.previous else 0,
                    StopRequest(config.checkpoint.time_limit),
                )
                with open_trackers(config, record.key, output.path, start) as trackers:
                    _run(Loop(plan, team, policy, audit, checkpoints, stop, progress, trackers), start)
        output.write_record(replace(record, finished_steps=plan.order.steps))
    return RunResult(audit.run_id, (checkpoints.best() or [None])[0])


def _run(loop: Loop, start: int) -> None:
    with loop.stop.listening():
        try:
            loop.run(start)
            loop.progress.begin("saving the model")
            loop.checkpoints.save_result()
        except HintrlError as error:
            _end_early(loop, error)


def _end_early(loop: Loop, error: HintrlError) -> NoReturn:
    try:
        loop.stop.check()  # a signal to every process takes the services down too, and is the real cause
    except StoppedError as stopped:
        error = stopped
    if loop.done and loop.team.in_step and loop.done > loop.checkpoints.newest:
        loop.progress.begin(f"saving a checkpoint of step {loop.done}")
        try:
            loop.checkpoints.save(loop.done, loop.unrecorded)
        except HintrlError as failure:
            if str(failure) != str(error):
                log.warning("%s", failure)
    newest = loop.checkpoints.newest
    resumed = f"continues after step {newest}" if newest else "starts again, as there is no checkpoint"
    error.args = (f"{str(error).rstrip('.')}. --resume {resumed}.",)
    raise error


def assist(config: Config, custom: UserFunctions) -> None:
    """The part of every other rank. Rank 0 decides when to stop, and these end when it does."""
    ranks = init_distributed()
    ranks.broadcast("go")
    member = _join(config, custom, ranks)
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in SIGNALS}
    serve_calls(member, ranks)
    for number, handler in handlers.items():
        signal.signal(number, handler)
