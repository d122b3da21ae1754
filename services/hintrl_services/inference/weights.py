"""A version of the weights on the service's disk: a model's folder, and the patches that came after it.

No file changes once it is written, so a refused update leaves the earlier version whole.
"""

import json
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from starlette.exceptions import HTTPException

from hintrl_engine.model_files import weight_files
from hintrl_services.inference.patches import Patch
from hintrl_services.inference.tensor_files import TensorInfo, read_headers

_flattening = threading.Lock()
"""Held while a flattened folder is written, since several replicas may ask for the same one at once."""


@contextmanager
def explain_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HTTPException(507, f"the service cannot store the weights: {error.strerror or error}") from error


def write_model_metadata(folder: Path, tensors: Mapping[str, TensorInfo], like: Path) -> None:
    """Adds the index of `tensors` and the config and code of the model in `like`, which make `folder` a model's."""
    for file in (like / "config.json", *like.glob("*.py")):
        shutil.copyfile(file, folder / file.name)
    index = {"metadata": {}, "weight_map": {name: stored.file for name, stored in tensors.items()}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@dataclass(frozen=True)
class Weights:
    checksum: str
    folder: str
    adapter: bool = False
    run: str | None = None
    version: int = 0
    patches: tuple[str, ...] = ()
    """Files to apply to `folder`, in order."""
    patch_of: str | None = None
    """The checksum of the weights before the last patch. Whoever holds those needs only that patch."""

    def tensors(self) -> dict[str, TensorInfo]:
        return read_headers(weight_files(self.folder))

    def load_last_patch(self) -> Patch:
        return Patch(Path(self.patches[-1]), self.tensors())

    def flatten(self) -> "Weights":
        """Returns the same weights as one folder, which is written the first time that it is asked for."""
        if self.patches:
            with _flattening, explain_disk_errors():
                if not self._flat_folder.is_dir():
                    self._write_flat()
        return self.flattened_if_written()

    def flattened_if_written(self) -> "Weights":
        """Returns the same weights as one folder if that has been written, and otherwise these."""
        if self.patches and self._flat_folder.is_dir():
            return replace(self, folder=str(self._flat_folder), patches=(), patch_of=None)
        return self

    def uses(self, path: Path) -> bool:
        """Whether `path` is part of these weights, or was made from their last patch."""
        made_from_last = bool(self.patches) and path.stem == self._flat_folder.name
        return made_from_last or str(path) in (self.folder, *self.patches)

    @property
    def _flat_folder(self) -> Path:
        return Path(self.patches[-1]).with_suffix("")

    def _write_flat(self) -> None:
        tensors, partial = self.tensors(), self._flat_folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        files = {
            name: np.memmap(shutil.copyfile(Path(self.folder, name), partial / name), np.uint8, "r+")
            for name in {stored.file for stored in tensors.values()}
        }
        for patch in self.patches:
            for name, indices, values in Patch(Path(patch), tensors):
                stored = tensors[name]
                files[stored.file][stored.offset : stored.offset + stored.nbytes].view(values.dtype)[indices] = values
        write_model_metadata(partial, tensors, Path(self.folder))
        partial.rename(self._flat_folder)
