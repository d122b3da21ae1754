"""Loads a model's weights."""

from typing import Any, Literal

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from hintrl_client import InputError
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.cpu_bfloat16 import lacks_bfloat16_kernels, upcast_linear_layers
from hintrl_engine.model.layout import text_modules
from hintrl_engine.model_files import (
    BODY_PREFIX,
    adapter_base,
    explain_load_errors,
    load_config,
    strip_prefix,
    whole_model,
)
from hintrl_engine.model_source import ModelSource, NameOrSource

Precision = Literal["auto", "float32", "bfloat16"]

_SOURCE = "hintrl_source"


def load_causal_config(model: NameOrSource) -> PreTrainedConfig:
    config = load_config(model)
    is_causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in getattr(config, "auto_map", ())
    if not is_causal or config.is_encoder_decoder:
        raise InputError(f"the model {str(model)!r} is a {config.model_type}, which is not a causal language model")
    return config


def local_device(index: int = 0) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(index)
    # cuDNN's attention plans anew for every sequence length, which costs more than it saves.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", index)


def load_peft_model(adapter: NameOrSource, dtype: torch.dtype) -> Any:
    """Loads an adapter from its folder, with its base, as a PeftModel."""
    from peft import PeftModel

    name, base = ModelSource.of(adapter).name, load_network(whole_model(adapter), dtype)
    # An adapter may name a multimodal model's layers, which peft would pass over in the text model with a warning.
    spellings = {
        rf"^{BODY_PREFIX}(?={strip_prefix(layer).partition('.')[0]}\.)": layer.removesuffix(strip_prefix(layer))
        for layer, module in text_modules(base).items()
        if isinstance(module, torch.nn.Linear)
    }
    with explain_load_errors(name):
        adapted = PeftModel.from_pretrained(
            base, name, torch_device="cpu", autocast_adapter_dtype=False, key_mapping=spellings
        )
    _untie_adapted_embeddings(base)
    return adapted


def _untie_adapted_embeddings(network: Any) -> None:
    """Gives a tied head a matrix of its own if it or the embeddings have an adapter. A merge would change both."""
    embeddings, head = network.get_input_embeddings(), network.get_output_embeddings()
    if head.weight is embeddings.weight and any(hasattr(layer, "base_layer") for layer in (embeddings, head)):
        getattr(head, "base_layer", head).weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
        network.config.tie_word_embeddings = network.config.get_text_config().tie_word_embeddings = False


def load_network(model: NameOrSource, dtype: torch.dtype) -> PreTrainedModel:
    """Loads a model on the CPU. An adapter stays unmerged: in bfloat16, a merge would round small changes away."""
    if adapter_base(source := ModelSource.of(model)):
        adapted: PreTrainedModel = load_peft_model(source, dtype).get_base_model()
        return adapted
    with explain_load_errors(source):
        result: Any = AutoModelForCausalLM.from_pretrained(
            source.name, dtype=dtype, output_loading_info=True, **source.options
        )
    network: PreTrainedModel = result[0]
    if missing := sorted(result[1]["missing_keys"]):
        raise InputError(f"the model {str(source)!r} lacks {len(missing)} of its tensors, such as {missing[0]}")
    vars(network)[_SOURCE] = source
    return network


def loaded_from(network: Any) -> ModelSource | None:
    """Returns where the network's weights came from, or None if it was made from a config."""
    return vars(network).get(_SOURCE) or (ModelSource(network.name_or_path) if network.name_or_path else None)


def empty_network(source: ModelSource, dtype: torch.dtype) -> Any:
    """Builds the network on the meta device, from its config alone."""
    config = load_causal_config(source)
    own_class = getattr(config, "auto_map", {}).get("AutoModelForCausalLM")
    with explain_load_errors(source), torch.device("meta"):
        if own_class and source.trust_remote_code:  # `from_config` takes a revision only at its first call
            architecture: Any = get_class_from_dynamic_module(own_class, source.name, revision=source.revision)
            return architecture._from_config(config, dtype=dtype)
        return AutoModelForCausalLM.from_config(config, dtype=dtype, trust_remote_code=False)


def resolve_precision(precision: Precision, device: torch.device) -> Precision:
    if precision != "auto":
        return precision
    return "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "float32"


def load_model(
    source: NameOrSource, device: torch.device, precision: Precision = "auto", *, share_prefixes: bool = True
) -> CausalModel:
    precision = resolve_precision(precision, device)
    network: torch.nn.Module = load_network(source, getattr(torch, precision))
    model = CausalModel(network.to(device), share_prefixes=share_prefixes)
    if device.type == "cpu" and precision == "bfloat16" and lacks_bfloat16_kernels():
        upcast_linear_layers(model)
    return model
