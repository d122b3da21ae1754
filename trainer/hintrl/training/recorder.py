"""Reports each step: to the audit, the trackers, the terminal and the health checks."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from hintrl.audit.writer import AuditWriter
from hintrl.metrics.report import UpdateReport
from hintrl.metrics.step import lag_metrics, step_metrics
from hintrl.metrics.step_line import step_line
from hintrl.records.group import Group
from hintrl.runtime.progress import Progress
from hintrl.runtime.timers import StepTimer, WaitTimer
from hintrl.training.health import HealthMonitor
from hintrl.training.prepared_run import RunData
from hintrl.training.recovery import Recovery
from hintrl.training.trackers import Trackers
from hintrl.training.weight_sync import WeightSync


@dataclass(frozen=True)
class RecorderConfig:
    distils: bool
    is_stale: bool
    stores_tokens: bool


@dataclass(frozen=True)
class Recorder:
    config: RecorderConfig
    audit: AuditWriter
    data: RunData
    trackers: Trackers
    health: HealthMonitor
    weight_sync: WeightSync
    recovery: Recovery
    progress: Progress
    timer: StepTimer
    sampler_busy_time: WaitTimer

    def begin(self, step: int) -> None:
        self.timer.restart()
        self.sampler_busy_time.take_seconds()
        self.progress.begin(f"step {step}: sampling", self.data.order.batch_size(step))

    def record(self, step: int, groups: Sequence[Group], report: UpdateReport) -> None:
        metrics = self.timer.metrics() | step_metrics(groups, report, distils=self.config.distils)
        metrics |= self.weight_sync.take_metrics()
        metrics["time_sampler_idle"] = max(0.0, metrics["time_step"] - self.sampler_busy_time.take_seconds())
        metrics |= self.data.sources.metrics(groups)
        if self.config.is_stale:
            metrics |= lag_metrics(step, groups)
        started = time.perf_counter()
        reports = {(g.slot, g.stage): report.groups[g.slot] for g in groups if g.used and g.slot in report.groups}
        rows = self.data.step_rows(step, groups, reports, metrics, tokens=self.config.stores_tokens)
        with self.recovery.recording(rows, self.audit.start):
            self.audit.record_step(rows)
        seconds = time.perf_counter() - started
        self.audit.add_metric(step, "time_audit", seconds)
        self.trackers.log(step, metrics | {"time_audit": seconds})
        self.health.check_refill(step, metrics)
        self.progress.step_done(step, self.data.order.steps, step_line(metrics))
        self.health.check(step, metrics)
        self.health.check_retries(groups)
