"""The training loop."""

import logging
import time
from dataclasses import dataclass, replace
from statistics import fmean

from hintrl.audit.rows import StepRows
from hintrl.audit.writer import AuditWriter
from hintrl.evaluation.evaluator import Evaluator
from hintrl.evaluation.log import EvaluationLog
from hintrl.evaluation.scores import ACCURACY
from hintrl.learner.worker import Worker
from hintrl.learner.worker_group import WorkerGroup
from hintrl.learner.zero import DivergedError
from hintrl.metrics.report import UpdateReport
from hintrl.metrics.step import step_metrics
from hintrl.records.group import Group
from hintrl.rollout.collector import Collector
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.grading import TimedJudge
from hintrl.runtime.background import BackgroundTask
from hintrl.runtime.progress import Progress
from hintrl.runtime.stopping import StopRequest
from hintrl.training.checkpoints import Checkpoints
from hintrl.training.health import HealthMonitor
from hintrl.training.preflight import PreparedRun
from hintrl.training.trackers import Trackers
from hintrl.training.update import update_policy
from hintrl.training.weight_sync import Policy
from hintrl_client import HintrlError
from hintrl_engine.sampler import BrokenWeightsError

log = logging.getLogger(__name__)

Batch = tuple[list[Group], float]
"""A step's groups, and the seconds for which they waited for the grader."""

_STARVED = (
    "step {} found no group with both a right and a wrong answer in {} batches, at an accuracy of {:.0%}. Use other "
    "problems, raise objective.draws, or, if they are too hard, set guidance.name = 'hint'"
)


@dataclass
class Loop:
    plan: PreparedRun
    team: WorkerGroup
    policy: Policy
    audit: AuditWriter
    checkpoints: Checkpoints
    stop: StopRequest
    progress: Progress
    trackers: Trackers
    done: int | None = 0
    """The step whose weights the learner holds, or None in the middle of one."""
    unrecorded: StepRows | None = None
    """That step's rows, until the audit has them."""
    _ahead: BackgroundTask[Batch] | None = None
    """The next step's batch, if it is sampled during this step's update."""

    def run(self, start: int) -> None:
        self.done, watch = start, HealthMonitor(self.plan.config)
        try:
            self._evaluate_if_due(start)
            for step in range(start + 1, self.plan.order.steps + 1):
                self.stop.check()
                metrics = self._step(step)
                self.progress.step_done(step, self.plan.order.steps, metrics)
                watch.see(step, metrics)
                self.stop.has_progressed = True
                if self.checkpoints.due(step):
                    self.progress.begin(f"step {step}: saving a checkpoint", 1)
                    self.checkpoints.save(step)
                self._evaluate_if_due(step)
        except BrokenWeightsError:
            self.done = None  # they are not worth a checkpoint
            raise
        finally:
            if self._ahead:
                self._ahead.cancel()

    def _step(self, step: int) -> dict[str, float]:
        """Sample, grade, learn, record."""
        plan, started = self.plan, time.perf_counter()
        self.progress.begin(f"step {step}: sampling", len(plan.order.batch(step)))
        syncing = self._publish(step - 1)
        groups, grading = (self._ahead or self._collect(step, self.progress)).result(self.stop.check)
        stale = plan.config.rollout.staleness and step < plan.order.steps
        self._ahead = self._collect(step + 1, Progress()) if stale else None
        sampled = time.perf_counter()

        self.progress.begin(f"step {step}: updating", 1)
        self.policy.make_room()
        self.done = None
        try:
            report = update_policy(
                groups,
                plan.config,
                score=lambda responses: self.team.do(Worker.score, responses),
                train=lambda mini_batches: self.team.do(Worker.step, step, mini_batches),
            )
        except DivergedError as error:
            self.done = step - 1 if error.harmless else None
            raise

        now = time.perf_counter()
        times = {"sync": syncing, "sample": sampled - started - syncing, "update": now - sampled, "step": now - started}
        metrics = step_metrics(groups, report) | {f"time_{n}": s for n, s in (times | {"grade": grading}).items()}
        metrics |= self.policy.take_metrics()
        self._record(step, groups, report, metrics)
        if plan.config.objective.filter == "refill" and not any(g.used and not g.demonstration for g in groups):
            raise HintrlError(_STARVED.format(step, plan.config.objective.draws, metrics.get("reward", 0)))
        return metrics

    def _record(self, step: int, groups: list[Group], report: UpdateReport, metrics: dict[str, float]) -> None:
        started, plan = time.perf_counter(), self.plan
        reports = {(g.slot, g.stage): report.groups[g.slot] for g in groups if g.used and g.slot in report.groups}
        rows = StepRows.of(step, groups, reports, metrics, plan.prompts, tokens=plan.config.audit.tokens)
        self.done, self.unrecorded = step, replace(rows, start=self.audit.start)
        self.audit.record_step(rows)
        self.unrecorded, seconds = None, time.perf_counter() - started
        self.audit.add_metric(step, "time_audit", seconds)
        self.trackers.log(step, metrics | {"time_audit": seconds})

    def _collect(self, step: int, progress: Progress) -> BackgroundTask[Batch]:
        plan, judge = self.plan, TimedJudge(self.plan.judge("boxed"))
        attempts = RolloutGenerator.for_training(self.policy.sampler, judge, plan.prompts, plan.config.rollout)
        collector = Collector(
            plan.config, plan.guidance.strategy, attempts, plan.hints, plan.prompt_limit, plan.order.extra, plan.memory
        )

        async def collect() -> Batch:
            return await collector.collect(step, plan.order.batch(step), progress.advance), judge.seconds

        return plan.background.start(collect())

    def _publish(self, version: int) -> float:
        """Returns the seconds that it took. A batch that is under way ends first, with even its slowest group."""
        if self._ahead:
            self._ahead.result(self.stop.check)
        started = time.perf_counter()
        self.policy.publish(version, self.stop.check)
        return time.perf_counter() - started

    def _evaluate_if_due(self, step: int) -> None:
        plan, every = self.plan, self.plan.config.eval.every
        if not plan.exams or not (step in (0, plan.order.steps) or (every and step % every == 0)):
            return
        self._publish(step)
        judge = plan.judge(plan.config.eval.extraction)
        evaluator = Evaluator(plan.config, self.policy.sampler, judge, plan.prompts, self.progress)
        results = plan.background.start(evaluator.run(plan.exams, EvaluationLog(self.audit, step))).result(
            self.stop.check
        )
        accuracies = {result.suite.title: result.metrics()[ACCURACY].value for result in results}
        log.info("step %d, without hints: %s", step, "  ".join(f"{name} {a:.1%}" for name, a in accuracies.items()))
        self.trackers.log(step, {f"held_out/{name}": accuracy for name, accuracy in accuracies.items()})
        if step and every:
            self.checkpoints.offer_as_best(step, fmean(accuracies.values()))
