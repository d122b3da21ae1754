"""Reads a model's files, from a folder or the Hugging Face hub, and explains their faults. It needs no torch."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import transformers
from huggingface_hub import snapshot_download
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedConfig, PreTrainedTokenizerBase
from transformers.utils.hub import cached_file

from hintrl_client import InputError
from hintrl_engine.model_source import ModelSource, NameOrSource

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
_NEEDS_TRUST = (
    "it comes with Python code of its own. If you trust that code, set model.trust_remote_code = true, "
    "or give a service or a teacher --trust-remote-code"
)


@contextmanager
def explain_load_errors(model: NameOrSource) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = _NEEDS_TRUST
        elif not Path(ModelSource.of(model).name).is_dir():
            cause = f"it is not a folder here, and the Hugging Face hub did not supply it ({cause})"
        raise InputError(f"cannot load the model {str(model)!r}: {cause}") from error


def strip_prefix(name: str) -> str:
    return re.sub(f"^{BODY_PREFIX}", "", name)


def adapter_settings(model: NameOrSource) -> dict[str, Any]:
    """Returns the config of the LoRA adapter in the model's folder, or {} if there is none."""
    if not (file := Path(ModelSource.of(model).name, ADAPTER_CONFIG)).is_file():
        return {}
    with explain_load_errors(model):
        return {"base_model_name_or_path": None, **json.loads(file.read_bytes())}


def adapter_base(model: NameOrSource) -> ModelSource | None:
    """Returns an adapter's base model, or None if `model` is not an adapter."""
    if not (settings := adapter_settings(source := ModelSource.of(model))):
        return None
    name = source.moved_base or str(settings["base_model_name_or_path"])
    return ModelSource(name, settings.get("revision"), source.trust_remote_code)


def whole_model(model: NameOrSource) -> ModelSource:
    """Returns the model itself, or its base if it is an adapter."""
    return adapter_base(model) or ModelSource.of(model)


def load_config(model: NameOrSource) -> PreTrainedConfig:
    source = whole_model(model)
    with explain_load_errors(source):
        config: PreTrainedConfig = AutoConfig.from_pretrained(source.name, **source.options)
    return config


def load_tokenizer(model: NameOrSource) -> PreTrainedTokenizerBase:
    source = ModelSource.of(model)
    if not Path(source.name, "tokenizer_config.json").is_file():
        source = whole_model(source)
    with explain_load_errors(source):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(source.name, **source.options)
    if not tokenizer.encode("1 + 1", add_special_tokens=False):
        raise InputError(f"the model {str(source)!r} has no tokenizer files")
    return tokenizer


def declared_eos(model: NameOrSource, config: PreTrainedConfig) -> list[int]:
    declared, source = [getattr(config.get_text_config(), "eos_token_id", None)], whole_model(model)
    with suppress(OSError):  # many models have no generation_config.json; only its EOS ids are ever read
        declared.append(GenerationConfig.from_pretrained(source.name, revision=source.revision or "main").eos_token_id)
    return [token for ids in declared if ids is not None for token in (ids if isinstance(ids, list) else [ids])]


def vocabulary_hash(tokenizer: PreTrainedTokenizerBase) -> str:
    return hashlib.sha256(json.dumps(tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest()[:32]


def architecture(config: PreTrainedConfig) -> dict[str, Any]:
    """Returns the config's fields that give the weights their meaning, such as RoPE's base."""
    values = json.loads(config.get_text_config().to_json_string(use_diff=False))
    return {name: value for name, value in values.items() if not _NOT_ARCHITECTURE.search(name)}


def _find_file(source: ModelSource, file: str, **options: bool) -> Path | None:
    path = cached_file(
        source.name, file, revision=source.revision, _raise_exceptions_for_missing_entries=False, **options
    )
    return Path(path) if path else None


def weight_files(model: NameOrSource) -> list[Path]:
    """Returns the weight files that transformers would load. A hub model's are downloaded."""
    if adapter_base(source := ModelSource.of(model)):
        return [Path(source.name, ADAPTER_WEIGHTS)]
    with explain_load_errors(source):
        for whole in ("model.safetensors", "pytorch_model.bin"):
            if file := _find_file(source, whole):
                return [file]
            if index := _find_file(source, f"{whole}.index.json"):
                shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
                return [Path(str(cached_file(source.name, shard, revision=source.revision))) for shard in shards]
        raise OSError("it has no model.safetensors")


def processor_files(source: ModelSource) -> dict[str, bytes]:
    """Returns the files that a multimodal model's processor needs besides the tokenizer's, by name."""
    with explain_load_errors(source):
        found = [_find_file(source, file, _raise_exceptions_for_connection_errors=False) for file in _PROCESSOR_FILES]
        return {path.name: path.read_bytes() for path in found if path}


def code_files(source: ModelSource) -> dict[str, bytes]:
    """Returns a trusted model's Python files, by name. A hub model's are downloaded."""
    if not source.trust_remote_code:
        return {}
    with explain_load_errors(source):
        is_local = Path(source.name).is_dir()
        folder = (
            source.name if is_local else snapshot_download(source.name, revision=source.revision, allow_patterns="*.py")
        )
        return {file.name: file.read_bytes() for file in Path(folder).glob("*.py")}


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digests(files: Sequence[Path]) -> dict[str, str]:
    """Returns each file's SHA-256, by its name."""
    with ThreadPoolExecutor() as pool:
        return dict(zip((file.name for file in files), pool.map(file_sha256, files), strict=True))
