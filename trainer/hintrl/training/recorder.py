"""Reports each step: to the audit, the trackers, the terminal and the health checks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from hintrl.audit.writer import AuditWriter
from hintrl.config.settings import AuditConfig
from hintrl.metrics.report import UpdateReport
from hintrl.metrics.step import step_metrics
from hintrl.records.group import Group
from hintrl.records.problem import Problem
from hintrl.runtime.progress import Progress
from hintrl.runtime.timers import StepTimer
from hintrl.training.health import HealthMonitor
from hintrl.training.prepared_run import RunData
from hintrl.training.recovery import Recovery
from hintrl.training.trackers import Trackers
from hintrl.training.weight_sync import WeightSync


@dataclass(frozen=True)
class Recorder:
    config: AuditConfig
    audit: AuditWriter
    data: RunData
    trackers: Trackers
    health: HealthMonitor
    weight_sync: WeightSync
    recovery: Recovery
    progress: Progress
    timer: StepTimer

    def begin(self, step: int, problems: Sequence[Problem]) -> None:
        self.timer.restart()
        self.progress.begin(f"step {step}: sampling", len(problems))

    def record(self, step: int, groups: Sequence[Group], report: UpdateReport) -> None:
        metrics = self.timer.metrics() | step_metrics(groups, report) | self.weight_sync.take_metrics()
        metrics |= self.data.sources.metrics(groups)
        started = time.perf_counter()
        reports = {(g.slot, g.stage): report.groups[g.slot] for g in groups if g.used and g.slot in report.groups}
        rows = self.data.step_rows(step, groups, reports, metrics, tokens=self.config.tokens)
        with self.recovery.recording(rows, self.audit.start):
            self.audit.record_step(rows)
        seconds = time.perf_counter() - started
        self.audit.add_metric(step, "time_audit", seconds)
        self.trackers.log(step, metrics | {"time_audit": seconds})
        self.health.check_refill(step, metrics)
        self.progress.step_done(step, self.data.order.steps, metrics)
        self.health.check(step, metrics)
        self.health.check_retries(groups)
