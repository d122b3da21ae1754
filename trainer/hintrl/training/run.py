"""Puts a run together. Rank 0 leads it, and the other ranks follow."""

import logging
import signal
import uuid
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from statistics import mode

from hintrl.audit.writer import AuditWriter, RunInfo, record_run
from hintrl.config.settings import Config
from hintrl.evaluation.evaluator import Evaluator, samples_at_once
from hintrl.learner.lr_schedule import learning_rate
from hintrl.learner.ranks import Ranks, init_distributed
from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup, serve_calls
from hintrl.records.problem import Problem
from hintrl.rollout.collector import Collector
from hintrl.rollout.guidance import get_guidance
from hintrl.rollout.memory import GuidanceMemory
from hintrl.rollout.samples import SampleBuilder
from hintrl.rollout.slot import Slot
from hintrl.runtime.progress import Progress
from hintrl.runtime.stopping import StopRequest, handle_signals
from hintrl.runtime.timers import StepTimer
from hintrl.sampling.queue import SamplerQueue
from hintrl.training import resuming
from hintrl.training.checkpoints import Checkpoints, adapts_experts
from hintrl.training.copies import claim_run
from hintrl.training.health import HealthMonitor
from hintrl.training.loop import Loop
from hintrl.training.model_writer import ModelWriter
from hintrl.training.periodic_eval import PeriodicEval
from hintrl.training.policy_sampler import PolicySampler, open_policy_sampler
from hintrl.training.prepared_run import PreparedRun
from hintrl.training.recorder import Recorder, RecorderConfig
from hintrl.training.recovery import Recovery
from hintrl.training.resume_point import ResumePoint, find_resume_point
from hintrl.training.run_folder import BASE_CHECKSUM, BestScore, RunFolder, RunManifest
from hintrl.training.scheduler import RolloutScheduler
from hintrl.training.streaming import Streamer
from hintrl.training.trackers import Trackers, open_trackers
from hintrl.training.update import Updater
from hintrl.training.user_functions import UserFunctions
from hintrl.training.weight_sync import WeightSync
from hintrl.training.workers import build_worker
from hintrl_client.inference_wire import checksum
from hintrl_engine import model_files
from hintrl_engine.model.loading import load_model
from hintrl_engine.model.memory import explain_oom

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunResult:
    run_id: int
    best: BestScore | None


def run_main_rank(run: PreparedRun, progress: Progress) -> RunResult:
    """Trains as rank 0. It joined the other ranks before the preflight, so that they notice if that fails."""
    config, folder, data, database = run.config, run.folder, run.data, run.connections.database
    with ExitStack() as stack:
        previous, point = None, ResumePoint(0)
        if run.previous:
            stack.enter_context(folder.locked())
            previous = folder.read_manifest() or run.previous  # a live run may have written it since the first look
            resuming.extend_order(data.order, previous, folder)
            point = find_resume_point(folder, previous, data.order.steps, database, progress)
        progress.begin("loading the model")
        manifest = _manifest(run)
        if point.finished:
            init_distributed().broadcast("finished")
        else:
            workers = stack.enter_context(closing(_start_workers(run, progress)))
        if previous:
            claimed = claim_run(folder, previous, database, point.step)
            manifest = replace(manifest, key=claimed.key, position=claimed.position)
        else:
            stack.enter_context(folder.locked())
            folder.check_free()  # another run may have come and gone since the first look
        key, settings, inputs = manifest.key, manifest.settings, manifest.inputs
        info = RunInfo(key, config.run_name, config.method, config.model.name, settings, data.order.steps, inputs)
        if point.finished:
            folder.write_manifest(replace(manifest, finished_steps=point.step))
            with record_run(database, info, config.services.retry_for) as audit:
                return RunResult(audit.run_id, folder.read_best())

        if config.vllm.replicas:
            progress.begin(f"starting vLLM, whose logs go to {folder.path}")
        policy = open_policy_sampler(stack, run, workers, key, inputs[BASE_CHECKSUM])
        folder.write_manifest(manifest)
        hints, memory = run.connections.hints, GuidanceMemory(config.rollout.staleness)
        models = ModelWriter(folder, workers, data.prompts, progress)
        checkpoints = Checkpoints(config.checkpoint, folder, workers, models, data.order.steps, hints, memory, progress)
        with record_run(database, info, config.services.retry_for) as audit:
            if previous:
                checkpoints.restore(point, audit)
            with open_trackers(config, key, folder.path, point.step) as trackers:
                loop = _build_loop(run, policy, workers, checkpoints, audit, trackers, progress)
                with loop.recovery.checkpoint_on_failure(), closing(loop.rollouts):
                    loop.run(point.step)
                    folder.update_manifest(finished_steps=data.order.steps)
        return RunResult(audit.run_id, folder.read_best())


def run_worker_rank(config: Config, functions: UserFunctions) -> None:
    """Trains as any other rank. It ignores signals: rank 0 decides when to stop, and this returns when it does."""
    ranks = init_distributed()
    if ranks.broadcast("") == "finished":
        return
    worker = _load_worker(config, functions, ranks)
    with handle_signals(signal.SIG_IGN):
        serve_calls(worker, ranks)


def _start_workers(run: PreparedRun, progress: Progress) -> WorkerGroup:
    ranks = init_distributed()
    ranks.broadcast("go")  # the other ranks load no weights until the checks have passed
    workers = WorkerGroup(_load_worker(run.config, run.functions, ranks), ranks)
    workers.local.on_progress = progress.advance
    if reason := workers.local.model.unpackable_reason:
        log.info("sequences go through this model one by one, which is slower: %s", reason)
    return workers


def _load_worker(config: Config, functions: UserFunctions, ranks: Ranks) -> Worker:
    settings, experts = config.model, adapts_experts(RunFolder(config.output))
    with explain_oom("while loading the model. Set lora.rank or learner.offload, or use more ranks."):
        model = load_model(settings.source, ranks.device, settings.precision, share_prefixes=settings.share_prefixes)
        return build_worker(model, config, ranks, functions.loss, adapt_experts=experts)


def _manifest(run: PreparedRun) -> RunManifest:
    """Returns the run's manifest. Raises if the run is resumed with another model."""
    model, previous = run.config.model.source, run.previous
    architecture = model_files.architecture(model_files.load_config(model))
    inputs = run.data.hashes | {
        "the model's config.json": resuming.digest(sorted(architecture.items())),
        BASE_CHECKSUM: checksum(model_files.digests(model_files.weight_files(model))),
        "the model's tokenizer": model_files.vocabulary_hash(run.data.prompts.tokenizer),
    }
    resuming.check_inputs(previous.inputs if previous else {}, inputs)
    return RunManifest(
        previous.key if previous else uuid.uuid4().hex,
        run.config.public(),
        inputs,
        checks=run.data.checks,
        folder=str(run.folder.path.resolve()),
        position=(0, 0),
        short_batches=dict(run.data.order.short_batches),
        usual_kind=mode(problem.kind for problem in run.data.order.problems),
        has_answers=mode(bool(problem.answer) for problem in run.data.order.problems),
    )


def _build_loop(
    run: PreparedRun,
    policy: PolicySampler,
    workers: WorkerGroup,
    checkpoints: Checkpoints,
    audit: AuditWriter,
    trackers: Trackers,
    progress: Progress,
) -> Loop:
    """Makes the loop's parts, each with its own sections of the settings."""
    config, data, connections = run.config, run.data, run.connections
    background, stop, timer = connections.background, StopRequest(config.checkpoint.time_limit), StepTimer()
    connections.database.stopping = lambda: stop.is_due
    recovery = Recovery(checkpoints, workers, stop, progress, is_stale=config.rollout.staleness > 0)
    sync = WeightSync(policy, workers, background, stop, timer)

    generator, queue = run.generator(policy.sampler), SamplerQueue(policy.sampler, config.rollout)

    def new_slot(step: int, index: int, problem: Problem) -> Slot:
        return run.slot_factory(replace(generator, sampler=queue.for_step(step)))(step, index, problem)

    collector = Collector(
        config.rollout,
        config.guidance,
        config.objective,
        config.imitation,
        strategy=(run.functions.guidance or get_guidance(config.guidance.name)).strategy,
        new_slot=new_slot,
        extra_problems=data.order.extra,
        memory=checkpoints.memory,
    )
    builder = SampleBuilder(config.rollout, config.objective, config.imitation, config.ratio, config.optimizer.updates)
    lr_of_step = partial(learning_rate, config.optimizer, data.order.steps)
    health = HealthMonitor(config.rollout, config.objective)
    recorded = RecorderConfig(config.guidance.distils, recovery.is_stale, config.audit.tokens)
    at_once = samples_at_once(config)
    evaluator = Evaluator(policy.sampler, connections.eval_grader, data.prompts, progress, config.seed, at_once)
    return Loop(
        config.rollout,
        data.order,
        RolloutScheduler(collector, data.order, sync, background, stop, progress, timer, generator.grading_time),
        Streamer(builder, data.order.batch_size, workers, timer),
        Updater(builder, lr_of_step, workers, recovery, progress, timer, spot_check=config.samples_remotely),
        sync,
        Recorder(recorded, audit, data, trackers, health, sync, recovery, progress, timer, queue.busy_time),
        PeriodicEval(config.eval, evaluator, data, sync, audit, trackers, checkpoints.models, background, stop),
        checkpoints,
        checkpoints.models,
        recovery,
    )
