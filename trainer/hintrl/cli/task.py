"""Opens the graders of the commands that take `--config`, and finds the reward that a model was trained with."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hintrl.config import unread
from hintrl.config.data_settings import ReaderConfig
from hintrl.config.loading import load_task_config, read_settings
from hintrl.config.reward_settings import split_function
from hintrl.config.settings import SamplingConfig, TaskConfig
from hintrl.rewards.grading import Grading
from hintrl.rewards.recorded import RecordedReward
from hintrl.runtime.background import BackgroundLoop
from hintrl_client import InputError

log = logging.getLogger(__name__)

_GIVE_IT = "--set reward.function=FILE.py:NAME, or a --config that names it"


def _python_refusal(manifest: Path, advice: str) -> InputError:
    return InputError(
        f"the run of {manifest} was rewarded by a function that was passed to train(reward=...), which no command "
        f"can load. Put it in a file, and give {advice}"
    )


@contextmanager
def open_task(file: Path | None, flags: ReaderConfig | None = None) -> Iterator[tuple[TaskConfig, Grading]]:
    """Yields the settings and the graders of `--config`, or without it the defaults and the built-in graders."""
    task = load_task_config(file, flags=flags)
    if file and file.suffix == ".json" and RecordedReward.read(file).from_python:
        raise _python_refusal(file, "a --config that names it as reward.function.")
    if task.reward.function:
        log.info("the reward function is %s", task.reward.function)
    with ExitStack() as stack:
        background = stack.enter_context(BackgroundLoop())
        grading = Grading(stack, background, task.reward, task.services, in_process=True)
        yield task.model_copy(update={"data": grading.for_reading(task.data)}), grading


@dataclass(frozen=True)
class TaskOrigin:
    """The places from which `hintrl eval` may take its reward and its way of reading data."""

    config_file: Path | None
    overrides: Sequence[str]
    run_manifest: Path | None
    baseline_manifest: Path | None

    @cached_property
    def run_settings(self) -> dict[str, Any]:
        """The settings of the model's run, or none if it has no run."""
        return read_settings(self.run_manifest) if self.run_manifest else {}

    @property
    def manifests(self) -> list[Path]:
        """The runs' run.json files, the one that decides first."""
        given = self.config_file if self.config_file and self.config_file.suffix == ".json" else None
        return [path for path in (given, self.run_manifest, self.baseline_manifest) if path]

    def has_chosen_reward(self, config: SamplingConfig) -> bool:
        """Whether the user named a reward, by `--set` or in a config that is not a run's."""
        if {"reward", "reward.function"} & set(unread.overridden_keys(self.overrides)):
            return True
        return bool(self.config_file and self.config_file.suffix != ".json" and config.reward.function)


def eval_reader(flags: ReaderConfig, config: SamplingConfig, origin: TaskOrigin, *, has_function: bool) -> ReaderConfig:
    """Returns how `hintrl eval` reads its data."""
    # A run's rules for reading may drop the columns that another reward function needs.
    if origin.run_settings and not (origin.has_chosen_reward(config) and has_function):
        flags = flags.with_reading_of(origin.run_settings)
    for file in filter(None, (origin.config_file, origin.run_manifest or origin.baseline_manifest)):
        flags = _reader_of_task(flags, file, has_function=has_function)
    return flags


def _reader_of_task(flags: ReaderConfig, file: Path | None, *, has_function: bool) -> ReaderConfig:
    """Returns the flags' reader, or for a task of the user's own the reader of the config or run in `file`.

    Such a task's rows mean something else under another `kind` or other columns, and would silently score 0.
    """
    data = read_settings(file).get("data") if file else None
    if not isinstance(data, dict) or (not has_function and data.get("kind") in (None, "math", "choice")):
        return flags
    reader = load_task_config(file, flags=flags).data
    if changed := [name for name, value in reader if value != getattr(flags, name) and name != "reading"]:
        log.info("the data is read with the %s of %s", " and ".join(f"data.{name}" for name in changed), file)
    return reader


def open_eval_grading(
    stack: ExitStack, background: BackgroundLoop, config: SamplingConfig, origin: TaskOrigin
) -> Grading:
    """Returns the graders of an evaluation: those that the user has chosen, or else those of the first run."""
    runs = {manifest: RecordedReward.read(manifest) for manifest in origin.manifests}
    source, function = None if origin.has_chosen_reward(config) else next(iter(runs), None), config.reward.function
    if source:
        if runs[source].from_python:
            raise _python_refusal(source, f"{_GIVE_IT}. `--set reward.function=` grades with the reward service.")
        function = runs[source].function
    if function:
        log.info("the reward function is %s%s", function, f", as {source} says" if source else "")
    reward = config.reward.model_copy(update={"function": function, "bonus": []})
    grading = Grading(stack, background, reward, config.services)
    try:
        version = background.run(grading.function.version("")) if grading.function else None
    except InputError as error:
        raise InputError(f"{error}. If it has moved, give {_GIVE_IT}.") if source else error from None
    for manifest, run in runs.items():
        if run.function and function and split_function(run.function)[1] == split_function(function)[1]:
            if run.source != version:
                log.warning(
                    "the source of %s has changed since the run of %s, whose scores may differ", function, manifest
                )
        elif run.is_own or function:
            trained, graded = run.function or "a function from Python", function or "the reward service"
            trained = trained if run.is_own else "the reward service"
            log.warning("the run of %s was rewarded by %s, but %s grades here", manifest, trained, graded)
    return grading
