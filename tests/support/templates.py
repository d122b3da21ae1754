"""The chat templates that TRL ships, read from its package, each with a tiny tokenizer of bytes."""

import re
from importlib.util import find_spec
from pathlib import Path

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

FOLDER = Path(find_spec("trl").origin).with_name("chat_templates")
NAMES = sorted(file.stem for file in FOLDER.glob("*.jinja"))

_MARKER = re.compile(
    r"<[|｜][\w▁]+[|｜]?>|<\w+\|>|<(?:start|end)_of_\w+>|</?(?:think|assistant|s)>|\[/?(?:INST|THINK)\]"
)


def source(name):
    return (FOLDER / f"{name}.jinja").read_text()


def tokenizer(template, *, special=True):
    """Each marker in the template is a token. EOS is none of them, as in a base model, so it cannot hide a miss."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    (core.add_special_tokens if special else core.add_tokens)(sorted(set(_MARKER.findall(template))))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<BOS>", eos_token="<EOS>", chat_template=template
    )
