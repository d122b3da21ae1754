import numpy as np
import pytest
import transformers
from tokenizers import ByteLevelBPETokenizer

from hintrl.rollout.detokenizer import Detokenizer
from tests.support import models, pretrained

TEXT = "So x = \\frac{1}{2} , naïvely.\n\n\t答案是 42 😀 \x00\xad <|end|><think> é"


def byte_level():
    core = ByteLevelBPETokenizer()
    core.train_from_iterator([TEXT] * 2, vocab_size=290, special_tokens=["<|end|>"], show_progress=False)
    core.add_tokens(["<think>", "<｜two words｜>", "é", "  "])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, clean_up_tokenization_spaces=True)


def real():
    return transformers.AutoTokenizer.from_pretrained(pretrained.name_or_skip())


@pytest.mark.parametrize("make", [byte_level, models.tokenizer, pytest.param(real, marks=pytest.mark.slow)])
def test_any_ids_give_the_tokenizers_own_text(make):
    """Random ids tear characters apart, and some lie beyond the vocabulary, as a model's padded head allows."""
    tokenizer, rng = make(), np.random.default_rng(0)
    detokenize = Detokenizer(tokenizer)
    rows = [[], tokenizer.encode(TEXT), range(len(tokenizer) + 5), *rng.integers(0, 320, (200, 30))]
    for ids in (np.array(row, np.int32) for row in rows):
        assert detokenize(ids) == tokenizer.decode(ids.tolist(), clean_up_tokenization_spaces=False)
    assert (detokenize._table is None) == (make is models.tokenizer)
