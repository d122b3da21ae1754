"""Writes tensors to safetensors files of bounded size, so that only one file's tensors are in memory at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

_SHARD_BYTES = 2**30


@contextmanager
def writing_tensors() -> Iterator[None]:
    """Raises a full disk, which safetensors reports with its own exception, as an OSError."""
    try:
        yield
    except SafetensorError as error:
        raise OSError(str(error)) from error


def _shards(parts: Iterable[Mapping[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    for part in parts:
        if part and sum(tensor.nbytes for tensor in shard.values()) > _SHARD_BYTES:
            yield shard
            shard.clear()
        addresses = {tensor.data_ptr() for tensor in shard.values()}
        for name, tensor in part.items():  # safetensors refuses one tensor under two names
            shard[name] = tensor.clone() if tensor.data_ptr() in addresses else tensor.contiguous()
            addresses.add(tensor.data_ptr())
    yield shard


def write_shards(parts: Iterator[Mapping[str, Tensor]], folder: Path | None, stem: str) -> dict[Path, list[str]]:
    """Returns each file with its tensors' names. Every rank takes part, and the one with a folder writes."""
    written = {}
    try:
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
            for number, shard in enumerate(_shards(parts)):
                with writing_tensors():
                    save_file(shard, path := folder / f"{stem}-{number:05}.safetensors", {"format": "pt"})
                written[path] = list(shard)
    finally:
        for _ in parts:  # making a part may be a collective, so the other ranks wait for this one even after an error
            pass
    return written
