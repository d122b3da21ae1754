"""Turns arrays of sampled ids into text."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hintrl_engine.sampler import TokenArray

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class Detokenizer:
    """Returns the same text as the tokenizer's own `decode`, with special tokens.

    Under byte-level BPE, as in Qwen and Llama 3, that text is the tokens' bytes, concatenated. Looking those up is many
    times faster than `decode`, which would take half of a step's processor time outside the model.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self._tokenizer = tokenizer

    def __call__(self, tokens: TokenArray) -> str:
        if self._table is None:
            return str(self._tokenizer.decode(tokens.tolist(), clean_up_tokenization_spaces=False))
        return b"".join(self._table.take(tokens, mode="clip").tolist()).decode(errors="replace")

    @cached_property
    def _table(self) -> NDArray[np.object_] | None:
        """Each id's bytes. The last entry is empty, for ids that the model has and the tokenizer lacks."""
        from tokenizers.decoders import ByteLevel
        from transformers.convert_slow_tokenizer import bytes_to_unicode

        backend = getattr(self._tokenizer, "backend_tokenizer", None)
        if backend is None or not isinstance(backend.decoder, ByteLevel):
            return None
        byte_of = {character: byte for byte, character in bytes_to_unicode().items()}

        def to_bytes(token: str) -> bytes:
            """An added token may have characters that stand for no byte, and is then plain text."""
            return bytes(map(byte_of.__getitem__, token)) if byte_of.keys() >= set(token) else token.encode()

        ids = range(max(backend.get_vocab().values()) + 2)
        return np.array([to_bytes(backend.id_to_token(n) or "") for n in ids], dtype=object)
