"""Reads and writes safetensors files without torch."""

import json
import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from hintrl_services.common.errors import invalid

Bits = NDArray[np.unsignedinteger[Any]]
"""A tensor's elements, flat, as unsigned integers of their own width. numpy has no bfloat16."""


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's entry in its file's header. `offset` counts from the start of the file."""

    name: str
    file: str
    shape: tuple[int, ...]
    dtype: str
    offset: int
    nbytes: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bits_dtype(self) -> np.dtype[Any]:
        return np.dtype(f"<u{max(1, self.nbytes // max(1, self.size))}")


def _read_header(file: BinaryIO) -> dict[str, Any]:
    return dict(json.loads(file.read(int.from_bytes(file.read(8), "little"))))


def _write_header(file: BinaryIO, header: Mapping[str, Any]) -> None:
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)


def read_headers(files: Sequence[Path]) -> dict[str, TensorInfo]:
    """Returns every tensor of the files by name, and refuses a file that is damaged."""
    tensors: dict[str, TensorInfo] = {}
    for path in files:
        try:
            with safe_open(path, "numpy"), path.open("rb") as file:  # safe_open checks offsets, but hides them
                header, start = _read_header(file), file.tell()
        except SafetensorError as error:
            raise invalid(f"{path.name} is not a whole safetensors file: {error}") from error
        header.pop("__metadata__", None)
        if twice := header.keys() & tensors.keys():
            raise invalid(f"the tensor {min(twice)} is in two files")
        for name, entry in header.items():
            (begin, end), shape = entry["data_offsets"], tuple(entry["shape"])
            tensors[name] = TensorInfo(name, path.name, shape, entry["dtype"], start + begin, end - begin)
    return tensors


def rename_tensors(path: Path, names: Mapping[str, str]) -> None:
    """Replaces the file with one whose tensors have the new `names`."""
    with path.open("rb") as old:
        path.unlink()
        with path.open("wb") as new:
            _write_header(new, {names.get(name, name): entry for name, entry in _read_header(old).items()})
            shutil.copyfileobj(old, new)


def write_vectors(
    path: Path, vectors: Mapping[str, tuple[str, Sequence[NDArray[Any]]]], metadata: dict[str, str]
) -> None:
    """Writes one-dimensional tensors, each given as its dtype's name and its pieces."""
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, (dtype, pieces) in vectors.items():
        begin, end = end, end + sum(piece.nbytes for piece in pieces)
        header[name] = {"dtype": dtype, "shape": [sum(map(len, pieces))], "data_offsets": [begin, end]}
    with path.open("wb") as file:
        _write_header(file, header)
        file.writelines(piece.data for _, pieces in vectors.values() for piece in pieces)
