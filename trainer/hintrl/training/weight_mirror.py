"""A copy in host memory of the weights that the sampler is to have, which tells what an update has changed."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor

from hintrl.learner.export import Exporter
from hintrl.learner.shards import write_shards
from hintrl.runtime import atomic
from hintrl.sampling.weight_sources import WeightTransfer
from hintrl_services.inference import patches
from hintrl_services.inference.patches import SegmentChanges
from hintrl_services.inference.tensor_files import Bits

_MAX_PATCH_SHARE = 0.2
"""The largest patch, as a share of the model's bytes. Beyond it, a patch costs about as much as loading the model."""
_PATCH = "patch.safetensors"

Layers = Iterable[Mapping[str, Tensor]]


def _bits(tensor: Tensor) -> Bits:
    """Views a tensor as integers, so that a NaN equals itself and 0 differs from -0."""
    bits: Bits = tensor.reshape(-1).view(torch.uint8).numpy().view(f"u{tensor.element_size()}")
    return bits


class WeightMirror:
    """Offers each version as a patch on the mirror's previous one, whatever checksum the service last reported.

    So the service refuses a patch that follows a lost one, and gets the whole weights from the mirror instead.
    """

    def __init__(self, exporter: Exporter, folder: Path, base_checksum: str) -> None:
        self._exporter, self._folder, self._base_checksum = exporter, folder, base_checksum
        self._tensors: dict[str, Tensor] = {}
        self._offer: WeightTransfer | None = None
        """The cheapest way to send `_tensors`, or None if they have to be written out whole."""
        self._changes: dict[str, list[SegmentChanges]] | None = None
        """How `_tensors` differ from `_offer`, until that has been written as a patch."""

    def update(self, layers: Layers) -> None:
        """Takes the learner's present weights. It writes nothing, so a full disk cannot break off a collective."""
        if not self._tensors:
            self._fill(layers)
            return
        if self._changes:  # the last version was never sent
            self._offer = self._changes = None
        changes = self._copy_and_diff(layers, comparable=self._offer is not None)
        if changes is None:
            self._offer = None
        elif any(len(segment.values) for segments in changes.values() for segment in segments):
            self._changes = changes

    def offers(self) -> Iterator[WeightTransfer]:
        self._write_patch()
        if self._offer:
            yield self._offer
        if not self._offer or self._offer.patch_of or self._offer.expected_checksum:
            with atomic.new_folder(self._folder, durable=False) as folder:
                shards = write_shards(({name: tensor} for name, tensor in self._tensors.items()), folder, "model")
            self._offer = WeightTransfer([self._folder / path.name for path in shards])
            yield self._offer

    def _write_patch(self) -> None:
        if self._offer and self._changes:
            patch_of = self._offer.checksum  # while its files are still there
            with atomic.new_folder(self._folder, durable=False) as folder:
                patches.write_patch(folder / _PATCH, self._changes)
            self._offer, self._changes = WeightTransfer([self._folder / _PATCH], patch_of=patch_of), None

    def _fill(self, layers: Layers) -> None:
        copies = {name: t.clone(memory_format=torch.contiguous_format) for layer in layers for name, t in layer.items()}
        self._tensors = self._exporter.carried() | copies
        base = self._exporter.base_tensors()
        if self._exporter.in_base_layout and all(
            base[name].dtype == tensor.dtype and torch.equal(base[name], tensor) for name, tensor in copies.items()
        ):
            self._offer = WeightTransfer([], expected_checksum=self._base_checksum)

    def _copy_and_diff(self, layers: Layers, *, comparable: bool) -> dict[str, list[SegmentChanges]] | None:
        """Copies `layers` into the mirror. Returns what that changed, unless it is too much for a patch."""
        changes = {name: [patches.NO_CHANGES] * len(patches.segments(t.numel())) for name, t in self._tensors.items()}
        room = _MAX_PATCH_SHARE * sum(tensor.nbytes for tensor in self._tensors.values()) if comparable else -1
        with ThreadPoolExecutor() as pool:
            for layer in layers:
                compared = {}
                for name, tensor in layer.items():
                    old, new = _bits(self._tensors[name]), _bits(tensor)
                    if room < 0:
                        old[:] = new
                    else:
                        pieces = patches.segments(len(old))
                        compared[name] = [pool.submit(patches.diff_and_update, old[each], new[each]) for each in pieces]
                for name, futures in compared.items():
                    changes[name] = [future.result() for future in futures]
                    room -= sum(segment.gaps.nbytes + segment.values.nbytes for segment in changes[name])
        return changes if room >= 0 else None
