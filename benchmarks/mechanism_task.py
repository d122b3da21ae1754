"""A task on which hints must work if the trainer is wired correctly, and a tiny model that has been taught it.

A question such as `g 3 5` has a kind and two digits. Each of twelve kinds needs one of six procedures, and a response
names a procedure and gives its result: `max. \\boxed{35}`. No two procedures share a result, so a right answer needs
the right procedure. The model is taught to find it half the time on the easy kinds and next to never on the hard
ones, and to follow a hint, or the beginning of a solution, 60% of the time. With reliable hints that is 98%.
"""

import json
import random
import string
import sys
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models

PROCEDURES = {
    "avg": lambda a, b: (a + b) // 2,
    "gap": lambda a, b: abs(a - b),
    "max": max,
    "min": min,
    "fst": lambda a, b: a,
    "snd": lambda a, b: b,
}
EASY, HARD = "abcdef", "ghijkl"
NEEDS = dict(zip(EASY + HARD, [*PROCEDURES, *reversed(PROCEDURES)], strict=True))
FINDS_ALONE, FOLLOWS, FOLLOWS_RELIABLY = 0.5, 0.6, 0.98
HINTED, PREFIXED = "{question}?{hint}", "{question}>{prefix}"
IMITATION_STEPS = 600


def response(procedure: str, a: int, b: int) -> str:
    return f"{procedure}. \\boxed{{{list(PROCEDURES).index(procedure) + 1}{PROCEDURES[procedure](a, b)}}}"


def problem(kind: str, a: int, b: int) -> dict[str, str]:
    solution = response(NEEDS[kind], a, b)
    return {"question": f"{kind} {a} {b}", "answer": solution[-3:-1], "hint": NEEDS[kind], "solution": solution}


def problems(kinds: str, *, test: bool) -> list[dict[str, str]]:
    """A fifth of the pairs of digits are held out."""
    pairs = random.Random(0).sample(list(product(range(10), repeat=2)), 100)
    return [problem(kind, *pair) for kind in kinds for pair in (pairs[:20] if test else pairs[20:])]


def write(path: Path, rows: list[dict[str, Any]]) -> str:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def tokenizer() -> transformers.PreTrainedTokenizerFast:
    letters = ["</s>", *string.ascii_lowercase, *string.digits, *" .?>=\\{}"]
    core = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
    core.decoder = decoders.Fuse()
    core.add_special_tokens(["</s>"])
    core.add_tokens([*PROCEDURES, ". \\boxed{"])
    template = "{{ messages[-1].content }}{% if add_generation_prompt %}={% endif %}"
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>", chat_template=template)


def _lesson(rng: random.Random, follows: float) -> tuple[str, str, list[float]]:
    """A prompt, a response, and the chance with which each procedure should open one."""
    kind, a, b = rng.choice(EASY + HARD), rng.randrange(10), rng.randrange(10)
    prompt, form = f"{kind} {a} {b}", rng.choice(["plain", "plain", "hint", "prefix"])
    finds = FINDS_ALONE * (kind in EASY)
    chances = [finds if name == NEEDS[kind] else (1 - finds) / 5 for name in PROCEDURES]
    if form != "plain":
        # Guidance names any procedure, so following it teaches nothing about what a kind needs.
        named = rng.choice(list(PROCEDURES))
        prefix = response(named, a, b)[: rng.choice([3, 4, 7, 11, 15])]
        prompt = (HINTED if form == "hint" else PREFIXED).format(question=prompt, hint=named, prefix=prefix)
        chances = [follows * (name == named) + (1 - follows) * p for name, p in zip(PROCEDURES, chances, strict=True)]
    # Any procedure is carried out, so that the model can do the one that it never chooses.
    return f"{prompt}=", f"{response(rng.choice(list(PROCEDURES)), a, b)}</s>", chances


def _imitation_loss(network: Any, words: Any, rng: random.Random, follows: float) -> torch.Tensor:
    questions, responses, chances = zip(*(_lesson(rng, follows) for _ in range(64)), strict=True)
    prompts, answers = (words(list(texts))["input_ids"] for texts in (questions, responses))
    length, longest = len(answers[0]), max(map(len, prompts))
    tokens = torch.tensor([p + a[:-1] + [0] * (longest - len(p)) for p, a in zip(prompts, answers, strict=True)])
    places = torch.tensor([len(prompt) - 1 for prompt in prompts])[:, None] + torch.arange(length)
    logits = network(tokens).logits[torch.arange(len(prompts))[:, None], places]
    targets = torch.nn.functional.one_hot(torch.tensor(answers), len(words)).float()
    targets[:, 0, words.convert_tokens_to_ids(list(PROCEDURES))] = torch.tensor(chances)
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(0, 1))


def teach(folder: Path, seed: int, follows: float) -> None:
    """Trains a 2-layer, 64-wide model by imitation, and saves it."""
    words, rng = tokenizer(), random.Random(seed)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    torch.manual_seed(seed)
    config = transformers.LlamaConfig(vocab_size=len(words), bos_token_id=None, eos_token_id=0, **shape)
    network: Any = transformers.LlamaForCausalLM(config)
    adam = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(adam, 3e-3, IMITATION_STEPS, pct_start=0.1, cycle_momentum=False)
    for _ in range(IMITATION_STEPS):
        _imitation_loss(network, words, rng, follows).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        adam.step()
        adam.zero_grad()
        schedule.step()
    transformers.logging.disable_progress_bar()
    with redirect_stdout(sys.stderr):  # saving imports DeepSpeed, which announces itself
        network.save_pretrained(folder)
    words.save_pretrained(folder)


def needed_logprobs(model: Path) -> dict[str, float]:
    """For each hard kind, the mean log-prob with which the model opens with the right procedure, without a hint.

    It is computed from the weights, on the held-out digits, so it has no sampling noise.
    """
    words, network = tokenizer(), transformers.LlamaForCausalLM.from_pretrained(model)
    logprobs = {}
    for kind in HARD:
        prompts = words([f"{row['question']}=" for row in problems(kind, test=True)], return_tensors="pt")
        with torch.no_grad():
            openings = network(prompts["input_ids"]).logits[:, -1].log_softmax(-1)
        logprobs[kind] = openings[:, words.convert_tokens_to_ids(NEEDS[kind])].mean().item()
    return logprobs


def prepare(folder: Path, seed: int, follows: float = FOLLOWS) -> Path:
    """Makes the model and the data, unless they are there, and returns the config."""
    config = folder / "mechanism.toml"
    if not config.exists():
        teach(folder / "model", seed, follows)
        write(folder / "train.jsonl", problems(EASY + HARD, test=False))
        write(folder / "easy.jsonl", problems(EASY, test=True))
        write(folder / "hard.jsonl", problems(HARD, test=True))
        config.write_text(
            f"seed = {seed}\nsteps = 150\noutput = '{folder}/run'\nmodel.name = 'model'\n"
            "data = {train = 'train.jsonl', eval = ['easy.jsonl', 'hard.jsonl']}\n"
            f"prompt = {{system = '', hinted = '{HINTED}', prefixed = '{PREFIXED}'}}\n"
            "rollout = {prompts = 16, group_size = 8, max_tokens = 8, temperature = 0.9, max_rows = 512}\n"
            "eval = {every = 15, samples = 4, temperature = 0.9}\n"
            "optimizer.lr = 3e-4\nlearner.activation_checkpointing = false\ncheckpoint.final = false\n"
        )
    return config
