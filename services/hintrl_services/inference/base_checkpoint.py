"""The service's base model, against which all uploaded weights are checked."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from hintrl_client import InputError
from hintrl_client.inference_wire import checksum
from hintrl_engine import model_files
from hintrl_engine.model_files import strip_prefix
from hintrl_engine.model_source import ModelSource, NameOrSource
from hintrl_services.common.errors import invalid
from hintrl_services.inference.tensor_files import TensorInfo, read_headers

_BUFFER = re.compile(r"rotary_emb\.inv_freq$|\.(?:attn|attention)\.(?:masked_)?bias$")
_LORA = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_FLOATS = ("F32", "BF16", "F16")


@dataclass(frozen=True)
class BaseCheckpoint:
    source: ModelSource
    folder: Path
    checksum: str
    code: Mapping[str, bytes]
    """A trusted model's Python files. They are in `folder` too."""
    config: PreTrainedConfig
    tokenizer: PreTrainedTokenizerBase
    stop: frozenset[int]
    tensors: Mapping[str, TensorInfo]
    """The checkpoint's tensors, by their names after `strip_prefix`."""

    @classmethod
    def load(cls, model: NameOrSource) -> "BaseCheckpoint":
        config, files = model_files.load_config(source := ModelSource.of(model)), model_files.weight_files(source)
        if files[0].suffix != ".safetensors" or model_files.adapter_base(source):
            raise InputError(
                f"the service's model must be a whole one in safetensors files, and {source.name!r} is not"
            )
        tokenizer = model_files.load_tokenizer(source)
        stop = frozenset({*model_files.declared_eos(source, config), tokenizer.eos_token_id} - {None})
        tensors = {strip_prefix(tensor): stored for tensor, stored in read_headers(files).items()}
        digest = checksum(model_files.digests(files))
        return cls(
            source, files[0].parent.absolute(), digest, model_files.code_files(source), config, tokenizer, stop, tensors
        )

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def vocabulary_size(self) -> int:
        return int(self.config.get_text_config().vocab_size)

    def check_full(self, tensors: Mapping[str, TensorInfo]) -> None:
        """Refuses tensors that differ from the base's. vLLM would only warn of a missing one, and serve a mixture."""
        given = {strip_prefix(name): stored for name, stored in tensors.items()}
        tied = {"lm_head.weight"} if getattr(self.config, "tie_word_embeddings", False) else set()
        missing, unknown = self.tensors.keys() - given.keys(), given.keys() - self.tensors.keys()
        for what, names in (("lack", missing), ("have the unknown", unknown)):
            if wrong := sorted(name for name in names - tied if not _BUFFER.search(name)):
                raise invalid(f"the weights {what} tensor {wrong[0]} ({len(wrong)} in all), unlike {self.name}")
        # A tied head, which the base may leave out, is like the embeddings.
        embeddings = [stored for stored in self.tensors.values() if stored.shape[:1] == (self.vocabulary_size,)]
        expected = dict.fromkeys(tied, max(embeddings, key=lambda stored: stored.size)) if embeddings else {}
        expected |= self.tensors
        for name, theirs in sorted(tensors.items()):
            ours = expected.get(strip_prefix(name), theirs)
            if ours.shape != theirs.shape or (theirs.dtype != ours.dtype and theirs.dtype not in _FLOATS):
                raise invalid(f"the tensor {name} is {theirs.dtype} {theirs.shape}, and {self.name} has {ours.shape}")

    def adapter_name(self, name: str) -> str:
        """Returns the name under which vLLM finds an adapter's tensor. It would pass over another in silence.

        transformers loads some multimodal models as text alone, and then peft leaves `language_model` out.
        """
        layer, half = next(_LORA.finditer(name)).groups()
        stored = self.tensors[f"{strip_prefix(layer)}.weight"].name
        if "language_model" in layer or "language_model" not in stored:
            return name
        return f"base_model.model.{stored.removesuffix('.weight')}.lora_{half}.weight"

    def check_adapter(self, tensors: Mapping[str, TensorInfo]) -> tuple[int, list[str]]:
        """Refuses an adapter that does not fit the base. Returns its rank, and the layers that it adapts."""
        layers: dict[str, dict[str, tuple[int, ...]]] = {}
        for name, stored in tensors.items():
            match = _LORA.fullmatch(name)
            if not match or f"{strip_prefix(match[1])}.weight" not in self.tensors or stored.dtype not in _FLOATS:
                raise invalid(f"the tensor {name} adapts no layer of {self.name}")
            layers.setdefault(match[1], {})[match[2]] = stored.shape
        ranks = set()
        for layer, halves in layers.items():
            a, b = halves.get("A", ()), halves.get("B", ())
            shape = self.tensors[f"{strip_prefix(layer)}.weight"].shape
            if len(a) != 2 or len(b) != 2 or a[0] != b[1] or shape not in ((b[0], a[1]), (a[1], b[0])):
                raise invalid(f"the adapter's halves {a} and {b} do not fit {layer}, which is {shape}")
            ranks.add(a[0])
        if len(ranks) != 1:
            raise invalid("an adapter must have one rank for all its layers")
        return ranks.pop(), sorted(layers)
