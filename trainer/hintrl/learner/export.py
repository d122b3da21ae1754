"""Saves a trained network in the layout of the checkpoint that it was loaded from."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_utils import load_state_dict

from hintrl.learner.shards import write_shards
from hintrl_engine import model_files
from hintrl_engine.model.layout import split_by_layer, text_parameters, to_checkpoint_layout
from hintrl_engine.model.loading import loaded_from


class Exporter:
    """Saves the text model, and carries over the rest of the base's checkpoint, such as a vision tower, unchanged.

    A network that does not map onto its base, such as one that was dequantised, gets transformers' own layout.
    """

    def __init__(self, network: Any) -> None:
        """`network` must not have been split by ZeRO-3 yet."""
        self._network, self._base = network, loaded_from(network)
        base_config = model_files.load_config(self._base) if self._base else None
        self._parameters = text_parameters(network)
        stored = set(self.base_tensors())
        if untied := base_config is not None and _was_untied(network, base_config):
            head = network.get_output_embeddings().weight
            shapes = {name: torch.empty_like(p, device="meta") for name, p in self._parameters.items() if p is head}
            stored |= set(to_checkpoint_layout(network, shapes, stored))
        names = self._stored_names(stored)
        quantised = hasattr(base_config, "quantization_config")
        self.in_base_layout = not quantised and all(any(keys <= stored for keys in aliases) for aliases in names)
        if self.in_base_layout and base_config is not None:
            self._config, self._stored = base_config, stored
            self._carried = stored.difference(*(keys for aliases in names for keys in aliases))
        else:
            state = network.state_dict(keep_vars=True)
            first_names = {id(tensor): (name, tensor) for name, tensor in reversed(state.items())}  # of tied tensors
            self._parameters = dict(reversed(first_names.values()))
            self._config, self._stored, self._carried = copy.deepcopy(network.config), set(), set()
            self._config.architectures = [type(network).__name__]
        for config in (self._config, self._config.get_text_config()):
            config.dtype = network.dtype
            if untied:
                config.tie_word_embeddings = False
        self._other_files = model_files.code_files(self._base) if self._base else {}
        if self._base and self._carried:
            self._other_files |= model_files.processor_files(self._base)

    def _stored_names(self, stored: set[str]) -> list[list[set[str]]]:
        """Returns, for each parameter, its layer's stored names under each of its aliases. A tied one has several."""
        names: dict[int, list[set[str]]] = {}
        for part in split_by_layer(self._parameters):
            shapes = {name: torch.empty_like(parameter, device="meta") for name, parameter in part.items()}
            converted = set(to_checkpoint_layout(self._network, shapes, stored))
            for parameter in part.values():
                names.setdefault(id(parameter), []).append(converted)
        return list(names.values())

    def base_tensors(self) -> dict[str, Tensor]:
        """Returns the base's tensors, mapped from their files and not yet read."""
        files = model_files.weight_files(self._base) if self._base else []
        return {name: tensor for file in files for name, tensor in load_state_dict(str(file)).items()}

    def carried(self) -> dict[str, Tensor]:
        """Returns the base's tensors that are not the text model's."""
        return {name: t for name, t in self.base_tensors().items() if name in self._carried} if self._carried else {}

    def trained(self, gather: Callable[[Tensor], Tensor], *, wanted: bool = True) -> Iterator[dict[str, Tensor]]:
        """Yields the network's tensors as they are stored, in host memory, a layer at a time.

        A rank whose tensors are not `wanted` only takes part in gathering them.
        """
        for part in split_by_layer(self._parameters):
            gathered = {name: gather(tensor) for name, tensor in part.items()}
            if wanted:
                converted = to_checkpoint_layout(
                    self._network, {name: t.cpu() for name, t in gathered.items()}, self._stored
                )
                yield {name: t for name, t in converted.items() if name in self._stored or not self.in_base_layout}

    def save(self, folder: Path | None, gather: Callable[[Tensor], Tensor] = Tensor.detach) -> None:
        """Writes all but the tokenizer. Every rank takes part, and the one that is given a folder writes."""

        def parts() -> Iterator[Mapping[str, Tensor]]:
            yield from self.trained(gather, wanted=folder is not None)
            yield self.carried() if folder else {}

        shards = write_shards(parts(), folder, "model")
        if folder is not None:
            _name_shards(folder, shards)
            self._config.save_pretrained(folder)
            self._network.generation_config.save_pretrained(folder)
            for name, content in self._other_files.items():
                (folder / name).write_bytes(content)


def _was_untied(network: Any, base: Any) -> bool:
    """Whether the base ties its head to the embeddings and the network does not, as after merging an adapter on one."""
    ties = any(getattr(config, "tie_word_embeddings", False) for config in (base, base.get_text_config()))
    return ties and network.get_output_embeddings().weight is not network.get_input_embeddings().weight


def _name_shards(folder: Path, shards: Mapping[Path, list[str]]) -> None:
    """Gives the files transformers' names, and an index if there are several."""
    if len(shards) == 1:
        next(iter(shards)).rename(folder / "model.safetensors")
        return
    weight_map: dict[str, str] = {}
    for number, (path, names) in enumerate(shards.items(), 1):
        path.rename(folder / (file := f"model-{number:05}-of-{len(shards):05}.safetensors"))
        weight_map |= dict.fromkeys(names, file)
    total = sum((folder / file).stat().st_size for file in set(weight_map.values()))
    index = {"metadata": {"total_size": total}, "weight_map": weight_map}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2))
