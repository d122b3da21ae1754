"""The work that step.py times, and models of real shapes with random weights, which need no download."""

import json
import random
import string
import zlib
from dataclasses import dataclass
from pathlib import Path

import hintrl

QUICKSTART = Path(__file__).parents[1] / "examples" / "quickstart.toml"

_SIZES = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads vocab_size".split()
SHAPES = {
    "tiny": ("qwen2", (64, 128, 2, 4, 2, 1000), True),
    "small": ("qwen2", (256, 768, 4, 4, 2, 4000), True),
    "Qwen2.5-0.5B-untied": ("qwen2", (896, 4864, 24, 14, 2, 151_936), False),
    "Qwen2.5-1.5B": ("qwen2", (1536, 8960, 28, 12, 2, 151_936), True),
    "Qwen2.5-3B": ("qwen2", (2048, 11_008, 36, 16, 2, 151_936), True),
    "Qwen2.5-7B": ("qwen2", (3584, 18_944, 28, 28, 4, 152_064), False),
    "Qwen3-1.7B": ("qwen3", (2048, 6144, 28, 16, 8, 151_936), True),
    "Qwen3-4B": ("qwen3", (2560, 9728, 36, 32, 8, 151_936), True),
}


@dataclass(frozen=True)
class Work:
    settings: str
    """On top of the quickstart's."""
    shape: str | None = None
    full: bool = True
    """Every response has max_tokens and a reward by chance, so that nearly every group is trained on."""
    with_trl: bool = True
    memory_gb: int | None = None


_SHORT = "prompt.examples=[] rollout.cut_off=grade"
_GPU = f"{_SHORT} model.precision=bfloat16 rollout.prompts=16"
_LARGE = f"{_GPU} learner.activation_checkpointing=true"

WORK = {
    "quickstart": Work("model.precision=float32", full=False),
    "long": Work(f"{_SHORT} model.precision=float32 rollout.prompts=4 rollout.max_tokens=192"),
    "gpu": Work(f"{_GPU} rollout.max_tokens=512", "Qwen2.5-1.5B"),
    "gpu-24gb": Work(f"{_LARGE} rollout.prompts=2 rollout.max_tokens=8192 lora.rank=16", "Qwen3-1.7B", True, False, 24),
    "gpu-7b": Work(
        f"{_LARGE} rollout.prompts=4 rollout.max_tokens=4096 learner.offload=true", "Qwen2.5-7B", True, False
    ),
    "gpu-7b-lora": Work(f"{_LARGE} rollout.prompts=4 rollout.max_tokens=4096 lora.rank=16", "Qwen2.5-7B", True, False),
}


def by_chance(completion: str, problem: object = None) -> float:
    return float(zlib.crc32(completion.encode()) % 2)


def model_config(shape: str):
    import transformers

    family, sizes, tied = SHAPES[shape]
    options = dict(zip(_SIZES, sizes, strict=True)) | {"tie_word_embeddings": tied, "eos_token_id": 0}
    return transformers.AutoConfig.for_model(family, **options)


def save_random(shape: str, folder: Path) -> list[str]:
    """The model, a tokenizer with one character a token, and questions of 100 tokens. Returns their settings."""
    import torch
    import transformers
    from tokenizers import pre_tokenizers

    if not folder.exists():
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            torch.manual_seed(0)
            config = model_config(shape)
            transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
        words = ["<|endoftext|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        words += [f"w{number}" for number in range(len(words), config.vocab_size)]
        transformers.Qwen2Tokenizer(vocab={word: n for n, word in enumerate(words)}, merges=[]).save_pretrained(folder)
        rng = random.Random(0)
        questions = ("".join(rng.choices(string.ascii_letters, k=100)) for _ in range(256))
        rows = [{"question": question, "answer": "1", "hint": question[:12]} for question in questions]
        (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return [f"model.name={folder}", f"data.train={folder}/train.jsonl"]


def configure(work: Work, folder: Path, steps: int, more: list[str]) -> hintrl.Config:
    own = save_random(work.shape, folder / work.shape) if work.shape else []
    fixed = ["method=grpo", f"steps={steps}", f"output={folder}/run"]
    return hintrl.load_config(QUICKSTART, [*fixed, *work.settings.split(), *own, *more])
