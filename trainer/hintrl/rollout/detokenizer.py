"""Turns arrays of sampled ids into text."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hintrl_engine.sampler import TokenArray

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Byte-level BPE spells a printable byte as itself, and the others as the characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(256 + n): byte for n, byte in enumerate(_OTHERS)}


def _bytes_of(token: str) -> bytes:
    """An added token may have characters that spell no byte, and is then plain text."""
    return bytes(map(_BYTE_OF.__getitem__, token)) if _BYTE_OF.keys() >= set(token) else token.encode()


class Detokenizer:
    """Gives the text of the tokenizer's own `decode`, with special tokens.

    Under byte-level BPE, as in Qwen and Llama 3, that text is the tokens' bytes end to end. Looking those up is many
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

        backend = getattr(self._tokenizer, "backend_tokenizer", None)
        if backend is None or not isinstance(backend.decoder, ByteLevel):
            return None
        ids = range(max(backend.get_vocab().values()) + 2)
        return np.array([_bytes_of(backend.id_to_token(n) or "") for n in ids], dtype=object)
