"""A patch: the elements in which one version of the weights differs from the one before, with their new bits.

docs/sync.md has the format. It holds no names, so that even a tiny model's patch is small, and at one change in a
hundred a bfloat16 change costs 3.1 bytes.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from hintrl_services.common.errors import invalid
from hintrl_services.inference.tensor_files import Bits, TensorInfo, read_headers, write_vectors

SEGMENT = 2**20
_SKIP = 255


class SegmentChanges(NamedTuple):
    gaps: NDArray[np.uint8]
    values: NDArray[np.uint8]


NO_CHANGES = SegmentChanges(np.empty(0, np.uint8), np.empty(0, np.uint8))


class TensorChanges(NamedTuple):
    name: str
    indices: NDArray[np.int64]
    """Indices into the flattened tensor, in rising order."""
    values: Bits


def segments(size: int) -> list[slice]:
    return [slice(start, min(size, start + SEGMENT)) for start in range(0, size, SEGMENT)]


def diff_and_update(old: Bits, new: Bits) -> SegmentChanges:
    """Makes the segment `old` equal to `new`, and returns what that changed."""
    indices = np.flatnonzero(old != new)
    old[indices] = values = new[indices]
    skips, rest = np.divmod((np.diff(indices, prepend=-1) - 1).astype(np.uint32), _SKIP)
    gaps = np.full(len(indices) + skips.sum(dtype=np.int64), _SKIP, np.uint8)
    gaps[np.cumsum(skips + 1) - 1] = rest
    return SegmentChanges(gaps, values.view(np.uint8))


def write_patch(path: Path, changes: Mapping[str, list[SegmentChanges]]) -> None:
    """Writes a patch. `changes` must have every segment of every tensor, changed or not."""
    ordered = [segment for name in sorted(changes) for segment in changes[name]]
    vectors = {
        "lengths": ("U32", [np.array([len(segment.gaps) for segment in ordered], "<u4")]),
        "gaps": ("U8", [segment.gaps for segment in ordered]),
        "values": ("U8", [segment.values for segment in ordered]),
    }
    write_vectors(path, vectors, {})


class Patch:
    """A patch file, checked against the tensors that it is for. Iterating decodes it one tensor at a time."""

    def __init__(self, path: Path, tensors: Mapping[str, TensorInfo]) -> None:
        self.tensors = tensors
        vectors = _load_vectors(path, tensors)
        places = [(name, segment) for name in sorted(tensors) for segment in segments(tensors[name].size)]
        lengths = vectors["lengths"]
        if len(lengths) != len(places) or lengths.sum(dtype=np.int64) != len(vectors["gaps"]):
            raise invalid(
                f"the patch's {len(lengths)} lengths do not fit its gaps and the weights' {len(places)} segments"
            )

        self._changed: dict[str, list[tuple[int, SegmentChanges]]] = {}
        used = 0
        for (name, segment), gaps in zip(places, np.split(vectors["gaps"], np.cumsum(lengths)[:-1]), strict=True):
            count = int(np.count_nonzero(gaps != _SKIP))
            if gaps.sum(dtype=np.int64) + count > segment.stop - segment.start:
                raise invalid(f"the patch reaches past the end of {name}")
            start, used = used, used + count * tensors[name].bits_dtype.itemsize
            if count:
                changes = SegmentChanges(gaps, vectors["values"][start:used])
                self._changed.setdefault(name, []).append((segment.start, changes))
        if used != len(vectors["values"]):
            raise invalid(f"the patch has {len(vectors['values'])} bytes of values, and its gaps call for {used}")

    @property
    def names(self) -> list[str]:
        """The names of the tensors that the patch changes."""
        return list(self._changed)

    def __iter__(self) -> Iterator[TensorChanges]:
        for name, parts in self._changed.items():
            indices = np.concatenate([_decode_gaps(changes.gaps) + start for start, changes in parts])
            values = np.concatenate([changes.values for _, changes in parts])
            yield TensorChanges(name, indices, values.view(self.tensors[name].bits_dtype))


def _load_vectors(path: Path, tensors: Mapping[str, TensorInfo]) -> dict[str, NDArray[Any]]:
    """Checks the file's header, and only then reads it into memory."""
    stored = read_headers([path]).values()
    kinds = {vector.name: (vector.dtype, len(vector.shape)) for vector in stored}
    if kinds != {"lengths": ("U32", 1), "gaps": ("U8", 1), "values": ("U8", 1)}:
        raise invalid("a patch must have three vectors: lengths as U32, and gaps and values as U8")
    largest = sum(4 * len(segments(tensor.size)) + tensor.size + tensor.nbytes for tensor in tensors.values())
    if sum(vector.nbytes for vector in stored) > largest:
        raise invalid(f"the patch is larger than the {largest} bytes of one that changes every weight")
    return load_file(path)


def _decode_gaps(gaps: NDArray[np.uint8]) -> NDArray[np.int64]:
    is_change = gaps != _SKIP
    ends: NDArray[np.int64] = np.cumsum(gaps + is_change, dtype=np.int64)[is_change]
    return ends - 1
