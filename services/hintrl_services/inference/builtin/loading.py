"""Loads a model's files from a folder or the Hugging Face hub, and says plainly what is wrong with them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import torch
import transformers
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
)

from hintrl_client import InputError
from hintrl_services.inference.builtin.model import CausalModel

Precision = Literal["auto", "float32", "bfloat16"]


@contextmanager
def _explained(name: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        if not Path(name).is_dir():
            cause = f"it is not a folder here, and the Hugging Face hub did not supply it ({cause})"
        raise InputError(f"cannot load the model {name!r}: {cause}") from error


def load_config(name: str) -> PreTrainedConfig:
    with _explained(name):
        config: PreTrainedConfig = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING or config.is_encoder_decoder:
        raise InputError(f"the model {name!r} is a {config.model_type}, which is not a causal language model")
    return config


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    with _explained(name):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not tokenizer.encode("1 + 1", add_special_tokens=False):
        raise InputError(f"the model {name!r} has no tokenizer files")
    return tokenizer


def local_device(index: int = 0) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(index)
    # cuDNN's attention plans anew for every sequence length, which costs more than it saves.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", index)


def load_model(
    name: str, device: torch.device, precision: Precision = "auto", *, share_prefixes: bool = True
) -> CausalModel:
    if precision == "auto":
        precision = "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else "float32"
    with _explained(name):
        network, report = AutoModelForCausalLM.from_pretrained(
            name, dtype=getattr(torch, precision), trust_remote_code=False, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"the model {name!r} lacks {len(missing)} of its tensors, such as {missing[0]}")
    return CausalModel(network.to(device), share_prefixes=share_prefixes)
