"""How a loaded network's tensors are named and split in its checkpoint.

The two can differ: transformers stacks a mixture's experts, and loads only the text half of some multimodal models.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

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
    """Returns those modules' parameters. A tied one is there under each of its names."""
    return {
        name: parameter
        for prefix, module in text_modules(network).items()
        for name, parameter in module.named_parameters(prefix, recurse=False)
    }


def freeze_all_but_text(network: Any) -> None:
    """A vision tower gets no gradient, but would still get optimizer state and weight decay."""
    for parameter in set(network.parameters()) - set(text_parameters(network).values()):
        parameter.requires_grad_(False)


def by_layer(tensors: Mapping[str, Tensor]) -> Iterable[dict[str, Tensor]]:
    """Cuts a network's tensors into parts that can each be converted alone."""
    parts: dict[str, dict[str, Tensor]] = {}
    for name, tensor in tensors.items():
        parts.setdefault(layer[0] if (layer := _LAYER.match(name)) else name, {})[name] = tensor
    return parts.values()


def as_stored(network: Any, tensors: Mapping[str, Tensor], stored: Collection[str] | None = None) -> dict[str, Tensor]:
    """Undoes what loading did to `tensors`. Where that only renames or slices, the results are views of them.

    `stored` has the checkpoint's own names, which may differ by the prefix of the model's body.
    """
    converted: dict[str, Tensor] = revert_weight_conversion(network, dict(tensors))
    prefix = f"{network.base_model_prefix}."

    def spelt(name: str) -> str:
        return next((each for each in (name, name.removeprefix(prefix), prefix + name) if each in (stored or ())), name)

    return {spelt(name): tensor for name, tensor in converted.items()}
