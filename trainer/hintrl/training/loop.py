"""The training loop. `run.py` builds its parts."""

from dataclasses import dataclass

from hintrl.config.settings import RolloutConfig
from hintrl.data.order import DataOrder
from hintrl.training.checkpoints import Checkpoints
from hintrl.training.model_writer import ModelWriter
from hintrl.training.periodic_eval import PeriodicEval
from hintrl.training.recorder import Recorder
from hintrl.training.recovery import Recovery
from hintrl.training.scheduler import RolloutScheduler
from hintrl.training.streaming import Streamer
from hintrl.training.update import Updater
from hintrl.training.weight_sync import WeightSync


@dataclass(frozen=True)
class Loop:
    config: RolloutConfig
    order: DataOrder
    rollouts: RolloutScheduler
    streamer: Streamer
    updater: Updater
    weight_sync: WeightSync
    recorder: Recorder
    evaluation: PeriodicEval
    checkpoints: Checkpoints
    models: ModelWriter
    recovery: Recovery

    def run(self, start: int) -> None:
        """Takes the steps after `start`, and saves the final model."""
        self.evaluation.run_if_due(start)
        for step in self.recovery.steps_after(start, last=self.order.steps):
            self.recorder.begin(step)
            # The last update's weights travel only now, so that a failed sync cannot lose that step.
            self.weight_sync.sync(version=step - 1, wait=not self.config.is_partial)
            self.rollouts.start(step)  # samples, grades, retries and assigns advantages
            early_reports = self.streamer.work_ahead(step, self.rollouts.finished_slots(step))
            groups = self.rollouts.collect(step)
            self.weight_sync.sleep_sampler()
            samples = self.updater.make_samples(step, groups, early_reports)
            report = self.updater.update(step, samples)
            self.recorder.record(step, groups, report)
            self.checkpoints.save_if_due(step)  # first, since an evaluation may take hours
            self.evaluation.run_if_due(step)
        self.models.save_final_model()
