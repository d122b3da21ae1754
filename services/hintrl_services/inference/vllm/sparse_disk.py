"""Patches for vLLM's `sparse_disk` weight transfer.

vLLM builds a copy of the model in host memory from the folder that it last loaded, applies numbered patch files to it,
and loads the copy. A reload does not refresh that copy, and the numbers only ever rise. So after each reload the
transfer starts again, on a new folder whose patches up to the present number are empty.
"""

import json
import os
import shutil
import threading
import uuid
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hintrl_services.inference.tensor_files import write_vectors
from hintrl_services.inference.weights import Weights

FLAGS = ["--weight-transfer-config", '{"backend": "sparse_disk"}']

_translating = threading.Lock()
"""Held while a patch is translated, since all replicas share one translation."""


class PatchFolder:
    """The numbered patch files of one replica."""

    def __init__(self, parent: Path) -> None:
        self.path = parent / uuid.uuid4().hex

    def reset(self, number: int) -> None:
        """Moves to a new folder, with empty patches up to `number`."""
        shutil.rmtree(self.path, ignore_errors=True)
        self.path = self.path.with_name(uuid.uuid4().hex)
        self.path.mkdir()
        for earlier in range(1, number + 1):
            write_vectors(self._file(earlier), {}, _metadata([]))

    def publish(self, weights: Weights, number: int) -> None:
        """Makes the last patch of `weights` the patch `number`."""
        translated = Path(weights.patches[-1]).with_suffix(".vllm")
        with _translating:
            if not translated.exists():
                _translate(weights, partial := translated.with_suffix(".translating"))
                partial.rename(translated)
        os.link(translated, self._file(number))

    def discard(self, number: int) -> None:
        self._file(number).unlink(missing_ok=True)

    def _file(self, number: int) -> Path:
        return self.path / f"patch-{number:012}.safetensors"


def _metadata(entries: list[dict[str, Any]]) -> dict[str, str]:
    return {"format": "sparse_disk/1", "patches": json.dumps(entries)}


def _translate(weights: Weights, target: Path) -> None:
    """Writes the last patch in vLLM's format, which joins the indices and the values of all tensors of one dtype."""
    patch = weights.load_last_patch()
    dtypes = sorted({patch.tensors[name].dtype for name in patch.names})
    wide = any(patch.tensors[name].size > 2**31 for name in patch.names)
    vectors: dict[str, tuple[str, list[NDArray[Any]]]] = {
        f"{group}.indices": ("I64" if wide else "I32", []) for group in range(len(dtypes))
    }
    vectors |= {f"{group}.values": (dtype, []) for group, dtype in enumerate(dtypes)}
    entries = []
    for name, indices, values in patch:
        stored = patch.tensors[name]
        group = dtypes.index(stored.dtype)
        vectors[f"{group}.indices"][1].append(indices if wide else indices.astype(np.int32))
        vectors[f"{group}.values"][1].append(values)
        entries.append({"name": name, "shape": stored.shape, "group": group, "count": len(indices)})
    write_vectors(target, vectors, _metadata(entries))
