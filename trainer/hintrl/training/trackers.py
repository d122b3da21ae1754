"""Copies the metrics to TensorBoard and Weights & Biases. If one fails, the run goes on: the audit has them all."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib.util import find_spec
from pathlib import Path

from hintrl.config.settings import Config, TrackingConfig
from hintrl_client import HintrlError, InputError

log = logging.getLogger(__name__)

Sink = Callable[[int, Mapping[str, float]], None]


def check_installed(config: TrackingConfig) -> None:
    for name in ("tensorboard", "wandb"):
        if getattr(config, name) and not find_spec(name):
            raise InputError(f"tracking.{name} needs that package. Install hintrl with its `{name}` extra.")


class Trackers:
    def __init__(self, sinks: dict[str, Sink]) -> None:
        self._sinks = sinks

    def log(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, sink in list(self._sinks.items()):
            try:
                sink(step, metrics)
            except Exception as error:  # noqa: BLE001 - whatever it is, training matters more
                log.warning("%s has failed, and gets no more metrics: %s", name, error)
                del self._sinks[name]


@contextmanager
def open_trackers(config: Config, key: str, folder: Path, done: int) -> Iterator[Trackers]:
    """Opens the configured trackers, for a run that continues after the step `done`."""
    with ExitStack() as stack:
        sinks = {}
        if config.tracking.tensorboard:
            sinks["TensorBoard"] = stack.enter_context(_tensorboard(folder / "tensorboard", done))
        if project := config.tracking.wandb:
            sinks["Weights & Biases"] = stack.enter_context(_wandb(config, project, key, folder))
        yield Trackers(sinks)


@contextmanager
def _tensorboard(folder: Path, done: int) -> Iterator[Sink]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), purge_step=done + 1 if done else 0) as writer:

        def write(step: int, metrics: Mapping[str, float]) -> None:
            for name, value in metrics.items():
                writer.add_scalar(name, value, step)
            writer.flush()

        yield write


@contextmanager
def _wandb(config: Config, project: str, key: str, folder: Path) -> Iterator[Sink]:
    import wandb

    entity, _, project = project.rpartition("/")
    try:
        with redirect_stdout(sys.stderr):
            run = wandb.init(
                entity or None,
                project,
                folder,
                id=key,
                name=config.run_name,
                config=config.public(),
                resume="allow",
                allow_val_change=True,
                # Its metadata would hold the command line, and with it any password in a --set URL.
                settings=wandb.Settings(console="off", x_disable_meta=True, disable_git=True),
            )
    except wandb.Error as error:
        raise HintrlError(f"Weights & Biases refuses the run: {error} WANDB_MODE=offline needs no account") from error
    with run:
        run.define_metric("*", step_metric="step")  # wandb's own step cannot go back, as a resume's may
        yield lambda step, metrics: run.log({**metrics, "step": step})
