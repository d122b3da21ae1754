"""The training loop."""

import logging
import time
from collections.abc import Callable, Mapping

from hintrl.audit.writer import Audit
from hintrl.config import Config
from hintrl.evaluation.tracker import Tracker
from hintrl.learner.learner import Learner
from hintrl.learner.ranks import Ranks
from hintrl.metrics import step_metrics
from hintrl.preflight import Plan
from hintrl.progress import Progress
from hintrl.rollout.attempts import Attempts
from hintrl.rollout.collector import Collector
from hintrl_services.inference.sampler import Sampler

log = logging.getLogger(__name__)


def lead(
    plan: Plan,
    sampler: Sampler,
    learner: Learner,
    ranks: Ranks,
    audit: Audit,
    tracker: Tracker,
    keep_best: Callable[[], None],
    progress: Progress,
) -> None:
    """Rank 0: sample, grade, learn, record."""
    config, run = plan.config, plan.runner.run
    rollout = config.rollout
    attempts = Attempts(
        sampler,
        plan.rewards,
        plan.prompts,
        rollout.temperature,
        rollout.max_tokens,
        rollout.cut_off == "grade",
    )
    collector = Collector(config, plan.method, attempts, plan.hints, plan.prompt_limit)

    if tracker.due(0):
        run(tracker.evaluate(0))
    for step in range(1, plan.order.steps + 1):
        started = time.perf_counter()
        problems = plan.order.batch(step)
        progress.begin(f"step {step}: sampling", len(problems))
        groups = run(collector.collect(step, problems, progress.advance))
        sampled = time.perf_counter()

        progress.begin(f"step {step}: updating", 1)
        report = learner.step(*ranks.broadcast((step, groups)), progress.advance)
        updated = time.perf_counter()
        run(sampler.sync(step))

        metrics = step_metrics(groups, report) | {
            "time_sample": sampled - started,
            "time_update": updated - sampled,
            "time_step": time.perf_counter() - started,
        }
        audit.record_step(step, groups, report.groups, metrics, plan.prompts.decode)
        progress.step_done(step, plan.order.steps, metrics)
        if step == 1:
            _warn_of_lost_answers(metrics, config)
        if tracker.due(step) and run(tracker.evaluate(step)):
            keep_best()
    ranks.broadcast(None)


def follow(learner: Learner, ranks: Ranks) -> None:
    """The other ranks: learn from whatever rank 0 sends."""
    while (work := ranks.broadcast(None)) is not None:
        learner.step(*work)


def _warn_of_lost_answers(metrics: Mapping[str, float], config: Config) -> None:
    cut_off, unboxed = metrics.get("cut_off_rate", 0), metrics.get("unboxed_rate", 0)
    if cut_off + unboxed > 0.5:
        advice = (
            f"Raise rollout.max_tokens (now {config.rollout.max_tokens})."
            if cut_off >= unboxed
            else "Show the model a few boxed answers with prompt.examples."
        )
        log.warning(
            "most first answers cannot earn a reward: %.0f%% are cut off and %.0f%% are unboxed. %s",
            *(100 * cut_off, 100 * unboxed, advice),
        )
