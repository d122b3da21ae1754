"""Puts a LoRA adapter on a model. The base is frozen, and is never merged with it while training."""

from pathlib import Path
from typing import Any

import torch

from hintrl.config import Config
from hintrl_client import InputError
from hintrl_services.inference.builtin.model import CausalModel


def add_adapter(model: CausalModel, config: Config) -> Any:
    """Changes `model` in place, and returns peft's view of it, which can save the adapter."""
    import peft

    lora, name = config.lora, config.model.name
    settings = peft.LoraConfig(
        r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.targets or "all-linear", task_type="CAUSAL_LM"
    )
    torch.manual_seed(config.seed)
    try:
        adapted = peft.get_peft_model(model.network, settings, autocast_adapter_dtype=False)
    except ValueError as error:
        raise InputError(f"lora.targets does not fit the model: {str(error).splitlines()[0]}") from error
    settings.base_model_name_or_path = str(Path(name).absolute()) if Path(name).is_dir() else name
    model.eval()
    return adapted
