"""Maps a loaded network's tensors to those of its checkpoint.

The two can differ: transformers stacks a mixture's experts, and loads only the text half of some multimodal models.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from more_itertools import map_reduce
from torch import Tensor
from torch.nn import Module
from transformers.core_model_loading import revert_weight_conversion

_LAYER = re.compile(r".*?\.\d+\.")


def text_modules(network: Any) -> dict[str, Module]:
    """Returns the modules that text passes through, by name. A vision tower is not among them."""
    if network.config.get_text_config() is network.config:
        return dict(network.named_modules())
    text = {*network.get_decoder().modules(), *network.get_output_embeddings().modules()}
    return {name: module for name, module in network.named_modules() if module in text}


def text_parameters(network: Any) -> dict[str, Tensor]:
    """Returns the text modules' parameters. A tied one is there under each of its names."""
    return {
        name: parameter
        for prefix, module in text_modules(network).items()
        for name, parameter in module.named_parameters(prefix, recurse=False)
    }


def freeze_all_but_text(network: Any) -> None:
    """Freezes any vision tower, which gets no gradient but would get optimizer state and weight decay."""
    for parameter in set(network.parameters()) - set(text_parameters(network).values()):
        parameter.requires_grad_(False)


def split_by_layer(tensors: Mapping[str, Tensor]) -> Iterable[dict[str, Tensor]]:
    """Cuts a network's tensors into parts that can each be converted alone."""
    parts = map_reduce(tensors, lambda name: layer[0] if (layer := _LAYER.match(name)) else name)
    return [{name: tensors[name] for name in names} for names in parts.values()]


def to_checkpoint_layout(
    network: Any, tensors: Mapping[str, Tensor], stored: Collection[str] | None = None
) -> dict[str, Tensor]:
    """Undoes what loading did to `tensors`. Where that only renames or slices, the results are views of them.

    `stored` has the checkpoint's own names, which may differ by the prefix of the model's body.
    """
    converted: dict[str, Tensor] = revert_weight_conversion(network, dict(tensors))
    prefix = f"{network.base_model_prefix}."

    def stored_name(name: str) -> str:
        spellings = (name, name.removeprefix(prefix), prefix + name)
        return next((spelling for spelling in spellings if spelling in (stored or ())), name)

    return {stored_name(name): tensor for name, tensor in converted.items()}
