"""Finds the checkpoint from which a run goes on, and says what to do if it cannot."""

import logging
import shlex
from dataclasses import dataclass
from pathlib import Path

from hintrl.audit.writer import recorded_steps
from hintrl.runtime.progress import Progress
from hintrl.training.checkpoint_files import DamagedError, TrainingState, verify
from hintrl.training.run_folder import RunFolder, RunManifest
from hintrl_client import InputError
from hintrl_services.common.database import Database

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResumePoint:
    step: int
    """The last step that stands. 0 is the model that the run began with."""
    state: TrainingState | None = None
    finished: bool = False
    """Whether nothing is left to do."""


def find_resume_point(
    folder: RunFolder, previous: RunManifest, steps: int, database: Database, progress: Progress
) -> ResumePoint:
    """Raises unless the newest checkpoint, the audit and the run's length of `steps` fit together. It only reads."""
    folder.read_best()  # raises if best/ is damaged
    if previous.finished_steps == steps and folder.model.is_dir():
        point = ResumePoint(steps, finished=True)
    else:
        step = max(folder.saved_steps(), default=0)
        _check_length(folder, previous, step, steps)
        point = ResumePoint(step, _verified_state(folder, previous, progress) if step else None)
    needed = point.step - 1 if point.state and point.state.rows else point.step
    if needed and (recorded := recorded_steps(database, previous.key)) < needed:
        advice = "Is audit.url right?"
        if database.name == str(folder.audit.absolute()):
            advice = "Restore that file, or give the audit.url that the run had."
        raise InputError(f"the audit {database.name} has {recorded} of the run's first {point.step} steps. {advice}")
    return point


def _check_length(folder: RunFolder, previous: RunManifest, step: int, steps: int) -> None:
    if step > steps:
        raise InputError(f"the run has a checkpoint of step {step}, and now only {steps} steps")
    if (finished := previous.finished_steps or 0) <= step:
        return
    if not previous.kept_last_step or not step:
        cause = "has no checkpoint left" if previous.kept_last_step else "did not save the last one (checkpoint.final)"
        if folder.model.is_dir():
            raise InputError(
                f"the run finished after {finished} steps and {cause}, so it cannot go on. {_new_run(folder)}"
            )
    log.warning("the checkpoint of step %d is gone, so the steps after %d are taken again", finished, step)


def _new_run(folder: RunFolder) -> str:
    model = shlex.quote(f"model.name={folder.model}")
    return f"Start a new run from its model, without --resume and with --set {model} --set output=FOLDER."


def _verified_state(folder: RunFolder, previous: RunManifest, progress: Progress) -> TrainingState:
    """Returns the newest checkpoint's state. If that is damaged, the error offers the newest one that is whole."""
    damaged: dict[Path, DamagedError] = {}
    way_on = "No whole one is left. To take all the steps again"
    for step, path in reversed(folder.saved_steps().items()):
        try:
            state = verify(path, progress)
        except DamagedError as error:
            damaged[path] = error
            continue
        if not damaged:
            return state
        way_on = f"That of step {step} is whole. To go on from it"
        break
    faults = "; ".join(f"the checkpoint {path} is damaged: {error}" for path, error in damaged.items()) + "."
    if previous.finished_steps and folder.model.is_dir() and len(damaged) == len(folder.saved_steps()):
        raise InputError(f"{faults} No whole one is left, so the finished run cannot go on. {_new_run(folder)}")
    removal = shlex.join(["rm", "-r", *(str(path.absolute()) for path in damaged)])
    raise InputError(f"{faults} {way_on}, resume after: {removal}")
