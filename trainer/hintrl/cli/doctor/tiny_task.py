"""A tiny model with random weights, and problems that it gets right about one time in six."""

from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

from hintrl.data.writer import write_rows

BOXES = [f"\\boxed{{{digit}}}" for digit in range(4)]
_ENDS = ["</s>", "<|end|>"]
_LETTERS = "abcdefghijkl ?="
_QUESTIONS = ("abc?", "bad cafe?", "head?", "a faded badge?", "egg?", "each face?", "beach?")

PROMPT = {"system": "", "hinted": "{question} {hint}", "max_tokens": 64}
"""The prompt's settings, under which it stays within the model's few letters."""


def write_model(folder: Path, shards: int) -> None:
    """Saves a random Llama. Of its 21 tokens, four are boxed digits and two end a response.

    The inference service asks vLLM for the 20 likeliest tokens, so there may be no fewer. The heads have a size that
    vLLM takes, and can be split over `shards` GPUs.
    """
    vocabulary = [*_ENDS, *BOXES, *_LETTERS]
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, []))
    core.decoder = decoders.Fuse()
    core.add_special_tokens(_ENDS)
    core.add_tokens(BOXES)
    template = "{{ messages[-1].content }}{% if add_generation_prompt %}={% endif %}"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token=_ENDS[0], chat_template=template)
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=len(vocabulary),
        hidden_size=64 * shards,
        intermediate_size=128 * shards,
        num_hidden_layers=2,
        num_attention_heads=2 * shards,
        num_key_value_heads=shards,
        head_dim=64,
        max_position_embeddings=2**17,  # room for any --max-model-len among the user's flags for vLLM
        initializer_range=0.05 / shards**0.5,
        bos_token_id=None,
        eos_token_id=[0, 1],
    )
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    # In bfloat16, like most published models, so that either precision starts from the very same weights.
    transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def write_problems(path: Path) -> int:
    """Writes the problems and returns their number. The last cannot be solved, so every step has a hinted retry."""
    answers = {question: str(index % len(BOXES)) for index, question in enumerate(_QUESTIONS)} | {"hedge?": "77"}
    write_rows(({"question": question, "answer": answer, "hint": "add"} for question, answer in answers.items()), path)
    return len(answers)
