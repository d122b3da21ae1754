"""Evaluates the policy before, during and after training, and keeps the best model."""

import logging
from dataclasses import dataclass
from statistics import fmean

from hintrl.audit.writer import AuditWriter
from hintrl.config.settings import EvalConfig
from hintrl.evaluation.evaluator import Evaluator
from hintrl.evaluation.log import EvaluationLog
from hintrl.evaluation.scores import ACCURACY
from hintrl.runtime.background import BackgroundLoop
from hintrl.runtime.stopping import StopRequest
from hintrl.training.model_writer import ModelWriter
from hintrl.training.prepared_run import RunData
from hintrl.training.trackers import Trackers
from hintrl.training.weight_sync import WeightSync

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PeriodicEval:
    config: EvalConfig
    evaluator: Evaluator
    data: RunData
    weight_sync: WeightSync
    audit: AuditWriter
    trackers: Trackers
    models: ModelWriter
    background: BackgroundLoop
    stop: StopRequest

    def run_if_due(self, step: int) -> None:
        every = self.config.every
        if not self.data.eval_sets or not (step in (0, self.data.order.steps) or (every and step % every == 0)):
            return
        self.weight_sync.sync(version=step)
        task = self.background.start(self.evaluator.run(self.data.eval_sets, EvaluationLog(self.audit, step)))
        accuracies = {result.suite.title: result.metrics()[ACCURACY].value for result in task.result(self.stop.check)}
        log.info("step %d, without hints: %s", step, "  ".join(f"{name} {a:.1%}" for name, a in accuracies.items()))
        self.trackers.log(step, {f"held_out/{name}": accuracy for name, accuracy in accuracies.items()})
        if step and every:
            self.models.save_if_best(step, fmean(accuracies.values()))
