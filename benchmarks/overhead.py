"""The processor time of a training step outside the model, in the trainer and in the inference service.

Both run as they do for a user, once from this checkout and once from an earlier commit. Only two things are replaced:
vLLM, by a server that replays replies of vLLM's form, and the model's layers and logits in the learner.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import transformers
import uvicorn
from common import ROOT, earlier_source, machine, python_path
from fastapi import FastAPI, Request, Response

sys.path.append(str(ROOT))

from tests.support.scripted_vllm import ScriptedVllm

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP, DISTINCT_RESPONSES = 8, 64


def prepare(folder: Path, prompts: int, tokens: int, steps: int) -> None:
    """Writes a config, problems, and a model that has a real tokenizer and next to no weights."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.save_pretrained(folder / "model")
    sizes = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), max_position_embeddings=2 * tokens + 1024, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "model")
    rows = [{"question": f"Problem {n}. " + "What is the sum? " * 25, "answer": "1"} for n in range(prompts)]
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "run.toml").write_text(f"""
        method = 'grpo'
        steps = {steps}
        model = {{name = '{folder / "model"}', precision = 'float32'}}
        data.train = 'train.jsonl'
        rollout = {{prompts = {prompts}, group_size = {GROUP}, max_tokens = {tokens}}}
        learner.micro_batch_tokens = 16384
    """)


def choices(model: Path, tokens: int) -> list[str]:
    """Returns vLLM's JSON for responses cut from this project's manual, less their index and weight version.

    Those at even places are right. Each has all the fields that vLLM sends with `logprobs: 0`.
    """
    tokenizer, rng, found = transformers.AutoTokenizer.from_pretrained(model), np.random.default_rng(0), []
    manual = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    prose = tokenizer.backend_tokenizer.encode(manual.replace("think>", "")).ids
    for number in range(DISTINCT_RESPONSES):
        end = [*tokenizer.encode(f" So \\boxed{{{1 + number % 2}}}"), tokenizer.eos_token_id]
        start = rng.integers(len(prose) - tokens)
        ids = prose[start : start + tokens - len(end)] + end
        pieces, logprobs = tokenizer.batch_decode([[t] for t in ids]), (-rng.exponential(0.3, tokens)).astype("f4")
        choice = {
            "text": "".join(pieces),
            "logprobs": {
                "text_offset": np.cumsum([0, *map(len, pieces[:-1])]).tolist(),
                "token_logprobs": logprobs.tolist(),
                "tokens": pieces,
                "top_logprobs": [{piece: value} for piece, value in zip(pieces, logprobs.tolist(), strict=True)],
            },
            "finish_reason": "stop",
            "token_ids": ids,
        }
        found.append(json.dumps(choice, ensure_ascii=False, separators=(",", ":"))[1:-1])
    return found


@contextmanager
def replaying_vllm(model: Path, tokens: int) -> Iterator[str]:
    """Yields the URL of a stand-in for vLLM. Half of each group is right, so every response is trained on."""
    control, ready, app = ScriptedVllm(model), choices(model, tokens), FastAPI()

    @app.api_route("/{path:path}", methods=["GET", "POST"])
    async def answer(request: Request) -> Response:
        body = json.loads(await request.body() or "null")
        if request.url.path == "/v1/completions" and body.get("n") == GROUP:
            first = random.Random(body["seed"]).randrange(DISTINCT_RESPONSES - GROUP)
            shared = json.dumps({"prompt_token_ids": body["prompt"], "weight_versions": [{"version": control.label}]})
            parts = (f'{{"index":{n},{ready[first + n]},{shared[1:]}' for n in range(GROUP))
            return Response(f'{{"choices":[{",".join(parts)}]}}', media_type="application/json")
        status, reply = control.answer(request.url.path, body)
        if request.url.path == "/v1/models":
            reply["data"][0]["max_model_len"] = 2 * tokens + 1024
        return Response(json.dumps(reply), status, media_type="application/json")

    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_keep_alive=600))
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def measure(source: Path, folder: Path, vllm_url: str, name: str) -> dict[str, Any]:
    """Trains with the packages under `source`, in processes of their own."""
    command = [sys.executable, str(Path(__file__).with_name("overhead_run.py")), str(folder), vllm_url, name]
    variables = python_path(source) | {"OMP_NUM_THREADS": "1"}
    printed = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, check=True).stdout
    result: dict[str, Any] = json.loads(printed.splitlines()[-1])
    assert Path(result["source"]).is_relative_to(source.resolve()), f"{name} ran from {result['source']}"
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="356b4ef", help="the commit to compare with")
    parser.add_argument("--prompts", type=int, default=128)
    parser.add_argument("--tokens", type=int, default=4096, help="of each response")
    parser.add_argument("--steps", type=int, default=2, help="the last one is reported")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        earlier_source(options.against, folder / "source")
        prepare(folder, options.prompts, options.tokens, options.steps)
        with replaying_vllm(folder / "model", options.tokens) as url:
            old, new = measure(folder / "source", folder, url, "old"), measure(ROOT, folder, url, "new")

    assert old["metrics"]["tokens"] == options.prompts * GROUP * options.tokens
    for metric in ("tokens", "reward", "entropy", "affinity", "logprob_gap", "grad_norm", "updates"):
        assert np.isclose(old["metrics"][metric], new["metrics"][metric], rtol=1e-3), f"the two differ in {metric}"
    print(f"{machine()}; one step of {options.prompts} x {GROUP} x {options.tokens} tokens\n")
    print(f"| | {options.against} | now | share |\n|---|---|---|---|")
    for title, key, unit in (
        ("the trainer's processor time", "trainer", "s"),
        ("the inference service's processor time", "service", "s"),
        ("the inference service's added memory", "service_megabytes", "MB"),
    ):
        print(f"| {title} | {old[key]:.1f} {unit} | {new[key]:.1f} {unit} | {new[key] / old[key]:.2f} |")


if __name__ == "__main__":
    main()
