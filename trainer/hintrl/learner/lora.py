"""Puts a LoRA adapter on a model, and saves it. The base is frozen, and is never merged with it while training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from hintrl.config.settings import LoraConfig
from hintrl.learner.shards import writing_tensors
from hintrl_client import InputError
from hintrl_engine.model.layout import text_modules
from hintrl_engine.model_source import ModelSource, NameOrSource


def linear_layers(network: Any) -> list[str]:
    """Names the text model's linear layers except the head. MoE experts are stacked tensors, and not among them."""
    head = network.get_output_embeddings()
    modules = text_modules(network).items()
    return [name for name, module in modules if isinstance(module, torch.nn.Linear | Conv1D) and module is not head]


def add_adapter(
    network: Any, lora: LoraConfig, *, base: NameOrSource = "", seed: int = 0, with_experts: bool = False
) -> Any:
    """Adds an adapter to `network` in place, and returns its PeftModel.

    `base` is the model that a saved adapter names. `with_experts` widens the default targets to a mixture's experts.
    """
    import peft

    text = text_modules(network)
    non_text = [name for name, module in network.named_modules() if name not in text and hasattr(module, "weight")]
    settings = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,
        target_modules=lora.targets or ("all-linear" if with_experts else linear_layers(network)),
        exclude_modules=non_text if lora.targets and non_text else None,
        task_type="CAUSAL_LM",
    )
    torch.manual_seed(seed)
    try:
        adapted = peft.get_peft_model(network, settings, autocast_adapter_dtype=False)
    except ValueError as error:
        raise InputError(f"lora.targets does not fit the model: {str(error).splitlines()[0]}") from error
    source = ModelSource.of(base)
    settings.base_model_name_or_path = str(Path(source.name).absolute()) if Path(source.name).is_dir() else source.name
    settings.revision = source.revision
    network.eval()
    return adapted


def save_adapter(adapted: Any, folder: Path | None, gather: Callable[[Tensor], Tensor]) -> None:
    """Writes the adapter in peft's format. Every rank takes part, and the one that is given a folder writes."""
    state = {name: gather(tensor).cpu() for name, tensor in adapted.named_parameters() if tensor.requires_grad}
    if folder is None:
        return
    with writing_tensors():
        adapted.save_pretrained(folder, state_dict=state, save_embedding_layers=False)
