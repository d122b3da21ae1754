"""Puts a run together, and leaves a checkpoint if it ends early."""

import logging
import signal
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from hintrl import resuming
from hintrl.audit.writer import Run, record_run
from hintrl.checkpoints import Checkpoints, adapts_experts
from hintrl.config import Config
from hintrl.custom import Custom
from hintrl.learner.member import Member
from hintrl.learner.ranks import Ranks, join_ranks
from hintrl.learner.team import follow, lead
from hintrl.loop import Loop
from hintrl.output import Output, Record
from hintrl.preflight import Plan
from hintrl.progress import Progress
from hintrl.sampling.policy import open_policy
from hintrl.stopping import SIGNALS, Stop, StoppedError
from hintrl.trackers import open_trackers
from hintrl_client import HintrlError
from hintrl_client.inference_wire import checksum
from hintrl_services.inference import model_files
from hintrl_services.inference.builtin.loading import load_model
from hintrl_services.inference.builtin.memory import naming

log = logging.getLogger(__name__)

_BASE_CHECKSUM = "the model's weights"


@dataclass(frozen=True)
class Ending:
    run_id: int
    best: int | None
    """The step of the model in best/."""


def _join(config: Config, custom: Custom, ranks: Ranks) -> Member:
    settings = config.model
    with naming("while loading the model. Set lora.rank or learner.offload, or use more ranks."):
        model = load_model(settings.name, ranks.device, settings.precision, share_prefixes=settings.share_prefixes)
        output = Output(Path(config.output).expanduser())
        return Member(model, config, ranks, custom.loss, adapt_experts=adapts_experts(output))


def _record(plan: Plan) -> Record:
    architecture = model_files.architecture(model_files.load_config(plan.config.model.name))
    inputs = plan.inputs | {
        "the model's config.json": resuming.digest(sorted(architecture.items())),
        _BASE_CHECKSUM: checksum(model_files.digests(model_files.weight_files(plan.config.model.name))),
        "the model's tokenizer": model_files.vocabulary_hash(plan.prompts.tokenizer),
    }
    resuming.check_inputs(plan.previous.inputs if plan.previous else {}, inputs)
    key = plan.previous.key if plan.previous else uuid.uuid4().hex
    return Record(key, plan.config.public(), inputs, checks=plan.checks)


def train(plan: Plan, progress: Progress) -> Ending:
    """Rank 0's part. Of several ranks, it has joined the others before its checks, so they see if it fails one."""
    config, output = plan.config, plan.output
    progress.begin("loading the model")
    record = _record(plan)
    run = Run(
        record.key, config.run_name, config.method, config.model.name, record.settings, plan.order.steps, record.inputs
    )
    with ExitStack() as stack:
        ranks = join_ranks()
        ranks.broadcast("go")
        team = stack.enter_context(lead(_join(config, plan.custom, ranks), ranks))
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
                start, stop = checkpoints.restore(audit) if plan.previous else 0, Stop(config.checkpoint.time_limit)
                with open_trackers(config, record.key, output.path, start) as trackers:
                    _run(Loop(plan, team, policy, audit, checkpoints, stop, progress, trackers), start)
        output.write_record(replace(record, finished_steps=plan.order.steps))
    return Ending(audit.run_id, (checkpoints.best() or [None])[0])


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


def assist(config: Config, custom: Custom) -> None:
    """The part of every other rank. Rank 0 decides when to stop, and these end when it does."""
    ranks = join_ranks()
    ranks.broadcast("go")
    member = _join(config, custom, ranks)
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in SIGNALS}
    follow(member, ranks)
    for number, handler in handlers.items():
        signal.signal(number, handler)
