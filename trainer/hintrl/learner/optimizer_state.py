"""The optimizer's state on disk: whole float32 tensors by name, which fit any ZeRO stage and number of ranks."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from hintrl.learner.optimizer_files import STEM, optimizer_files
from hintrl.learner.shards import write_shards
from hintrl.learner.zero import MASTER, MOMENTS, ZeroEngine
from hintrl_client import InputError


def write_optimizer(zero: ZeroEngine, parameters: Mapping[str, Tensor], folder: Path | None) -> None:
    """Saves the master weights and Adam's moments. Every rank takes part, and the one with a folder writes."""
    states = (
        {f"{part}:{name}": zero.read_state(parameter, part).cpu()}
        for name, parameter in parameters.items()
        for part in (MASTER, *MOMENTS)
    )
    write_shards(states, folder, STEM)


def read_optimizer(
    zero: ZeroEngine, parameters: Mapping[str, Tensor], folder: Path, updates: int, noop_update: Callable[[], None]
) -> None:
    names = {id(parameter): name for name, parameter in parameters.items()}
    with ExitStack() as stack:
        try:
            files = [stack.enter_context(safe_open(path, "pt")) for path in optimizer_files(folder)]
        except (OSError, SafetensorError) as error:
            raise _damaged(folder, str(error)) from error
        file_of = {key: file for file in files for key in file.keys()}  # noqa: SIM118 - it is no mapping
        if missing := {f"{part}:{name}" for name in parameters for part in (MASTER, *MOMENTS)} - file_of.keys():
            raise _damaged(folder, f"it lacks {min(missing)}")

        def read(parameter: Tensor, part: str) -> Tensor:
            key = f"{part}:{names[id(parameter)]}"
            tensor: Tensor = file_of[key].get_tensor(key)
            return tensor

        zero.restore(read, updates, noop_update)


def _damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"the checkpoint {folder.parent} is damaged: {cause}. Remove it to resume from the one before.")
