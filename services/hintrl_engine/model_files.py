"""Reads a model's files, from a folder or the Hugging Face hub, and explains their faults. It needs no torch."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedConfig, PreTrainedTokenizerBase
from transformers.utils.hub import cached_file

from hintrl_client import InputError

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

BODY_PREFIX = r"(?:(?:transformer|model|language_model)\.)*"
"""Matches what stands before a layer's name, which old and multimodal checkpoints spell in several ways."""

_PROCESSOR_FILES = (
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "chat_template.json",
)
_NOT_ARCHITECTURE = re.compile(
    r"^(_|use_cache|return_|output_|max_|initializer|architectures|transformers|auto_map)|dtype|label|drop|token_id"
)
_find_file = partial(cached_file, _raise_exceptions_for_missing_entries=False)


@contextmanager
def explain_load_errors(name: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        if not Path(name).is_dir():
            cause = f"it is not a folder here, and the Hugging Face hub did not supply it ({cause})"
        raise InputError(f"cannot load the model {name!r}: {cause}") from error


def strip_prefix(name: str) -> str:
    return re.sub(f"^{BODY_PREFIX}", "", name)


def adapter_settings(name: str) -> dict[str, Any]:
    """Returns the config of the LoRA adapter in the folder `name`, or {} if there is none."""
    if not (file := Path(name) / ADAPTER_CONFIG).is_file():
        return {}
    with explain_load_errors(name):
        return {"base_model_name_or_path": None, **json.loads(file.read_bytes())}


def adapter_base(name: str) -> str | None:
    """Returns the name of an adapter's base model, or None if `name` is not an adapter."""
    return str(settings["base_model_name_or_path"]) if (settings := adapter_settings(name)) else None


def load_config(name: str) -> PreTrainedConfig:
    name = adapter_base(name) or name
    with explain_load_errors(name):
        config: PreTrainedConfig = AutoConfig.from_pretrained(name, trust_remote_code=False)
    return config


def load_tokenizer(name: str) -> PreTrainedTokenizerBase:
    if not (Path(name) / "tokenizer_config.json").is_file():
        name = adapter_base(name) or name
    with explain_load_errors(name):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not tokenizer.encode("1 + 1", add_special_tokens=False):
        raise InputError(f"the model {name!r} has no tokenizer files")
    return tokenizer


def declared_eos(name: str, config: PreTrainedConfig) -> list[int]:
    declared = [getattr(config.get_text_config(), "eos_token_id", None)]
    with suppress(OSError):  # many models have no generation_config.json; only its EOS ids are ever read
        declared.append(GenerationConfig.from_pretrained(adapter_base(name) or name).eos_token_id)
    return [token for ids in declared if ids is not None for token in (ids if isinstance(ids, list) else [ids])]


def vocabulary_hash(tokenizer: PreTrainedTokenizerBase) -> str:
    return hashlib.sha256(json.dumps(tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest()[:32]


def architecture(config: PreTrainedConfig) -> dict[str, Any]:
    """Returns the config's fields that give the weights their meaning, such as RoPE's base."""
    values = json.loads(config.get_text_config().to_json_string(use_diff=False))
    return {name: value for name, value in values.items() if not _NOT_ARCHITECTURE.search(name)}


def weight_files(name: str) -> list[Path]:
    """Returns the weight files that transformers would load. A hub model's are downloaded."""
    if adapter_base(name):
        return [Path(name) / ADAPTER_WEIGHTS]
    with explain_load_errors(name):
        for whole in ("model.safetensors", "pytorch_model.bin"):
            if file := _find_file(name, whole):
                return [Path(file)]
            if index := _find_file(name, f"{whole}.index.json"):
                shards = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values()))
                return [Path(str(cached_file(name, shard))) for shard in shards]
        raise OSError("it has no model.safetensors")


def processor_files(name: str) -> dict[str, bytes]:
    """Returns the files that a multimodal model's processor needs besides the tokenizer's, by name."""
    with explain_load_errors(name):
        found = {
            file: _find_file(name, file, _raise_exceptions_for_connection_errors=False) for file in _PROCESSOR_FILES
        }
        return {file: Path(path).read_bytes() for file, path in found.items() if path}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests(files: Sequence[Path]) -> dict[str, str]:
    """Returns each file's SHA-256, by its name."""
    with ThreadPoolExecutor() as pool:
        return dict(zip((file.name for file in files), pool.map(file_sha256, files), strict=True))
