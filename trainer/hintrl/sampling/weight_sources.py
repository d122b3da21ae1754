"""The sources of the weights that a remote sampler sends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from hintrl_client import InputError
from hintrl_client.inference_wire import Adapter, checksum, patched_checksum
from hintrl_engine import model_files
from hintrl_engine.model_source import NameOrSource


@dataclass(frozen=True)
class WeightTransfer:
    """One way to give the inference service a version of the weights."""

    paths: Sequence[Path]
    """The files to send. Without any, the weights are the service's own base model."""
    adapter: Adapter | None = None
    patch_of: str | None = None
    expected_checksum: str | None = None
    """The checksum that the service must report afterwards, in case it has another base model."""

    @cached_property
    def digests(self) -> dict[str, str]:
        return model_files.digests(self.paths)

    @property
    def checksum(self) -> str:
        """The checksum that the service gives a whole model that it was sent in this way."""
        if self.patch_of:
            return patched_checksum(self.patch_of, *self.digests.values())
        return self.expected_checksum or checksum(self.digests)

    @cached_property
    def nbytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths)


class WeightSource(Protocol):
    def offers(self) -> Iterator[WeightTransfer]:
        """Yields ways to send the present weights, from the cheapest. The last needs nothing of the service."""


class SavedWeights:
    """A model or an adapter on disk, which is always sent whole."""

    def __init__(self, model: NameOrSource) -> None:
        self._model = model
        self._base_checksum: str | None = None

    def offers(self) -> Iterator[WeightTransfer]:
        files = model_files.weight_files(self._model)
        if any(file.suffix != ".safetensors" for file in files):
            raise InputError(f"the inference service takes only safetensors files, and {self._model} has none")
        adapter = None
        if base := model_files.adapter_base(self._model):
            self._base_checksum = self._base_checksum or checksum(model_files.digests(model_files.weight_files(base)))
            alpha = model_files.adapter_settings(self._model)["lora_alpha"]
            adapter = Adapter(alpha=alpha, base_checksum=self._base_checksum)
        yield WeightTransfer(files, adapter)
