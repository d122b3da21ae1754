"""What the contract cannot show without control over the sampler's pace."""

import json

import openai
import pytest

from hintrl_services.inference.chat_stream import settled
from tests.support.forks import start_hintrl
from tests.support.models import EOS, VOCABULARY
from tests.support.processes import serve
from tests.support.scripted_vllm import ScriptedVllm
from tests.support.waiting import wait_for

# It draws "aaa...". In a request for 50 tokens it waits for a file before the fourth, and fails if that says so.
PACED = """
from pathlib import Path
from hintrl_client import HintrlError
from hintrl_engine.decoding import shared_batch
from tests.support.models import VOCABULARY
from tests.support.waiting import wait_for

def paced(rows, *_):
    for row in rows:
        if row.request.max_tokens == 50 and len(row.tokens) == 3 and wait_for(Path("{gate}").read_text) == "fail":
            raise HintrlError("the sampler broke")
        row.tokens.append(VOCABULARY.index("a"))
        row.logprobs.append(-1.0)
shared_batch.sample_next_tokens = paced

import asyncio, sys
from hintrl_engine.decoding.engine import Engine
sample = Engine.sample
async def noting(*arguments):
    try:
        return await sample(*arguments)
    except asyncio.CancelledError:
        print("cancelled", file=sys.stderr)
        raise
Engine.sample = noting
"""


@pytest.mark.parametrize(
    ("text", "stops", "expected"),
    [("ab\ufffd", [], "ab"), ("one\n", ["\n\n"], "one"), ("a </", ["</s>", "/x"], "a "), ("a<b", ["</s>"], "a<b")],
)
def test_text_that_may_still_change_is_held_back(text, stops, expected):
    assert settled(text, stops) == expected


def test_tokens_arrive_while_they_are_drawn_and_sampling_ends_when_the_caller_leaves(guesser, tmp_path):
    (gate := tmp_path / "gate").touch()
    flags = ["--port=0", "--model", guesser]
    process = start_hintrl("serve", "inference", *flags, prelude=PACED.format(gate=gate))

    def stream():
        gate.write_text("")
        messages, text = [{"role": "user", "content": "Hi"}], ""
        chunks = client.chat.completions.create(model="any", messages=messages, max_tokens=50, stream=True)
        while text != "aaa":
            text += next(chunks).choices[0].delta.content
        return chunks

    try:
        client = openai.OpenAI(base_url=f"{process.await_url()}/v1", api_key="none", max_retries=0)
        chunks = stream()
        gate.write_text("go")
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "a" * 47

        chunks = stream()
        gate.write_text("fail")
        with pytest.raises(openai.APIError, match="the sampler broke"):
            list(chunks)

        stream().close()
        wait_for(lambda: "cancelled" in process.stderr)
    finally:
        process.kill()


def test_vllms_events_are_followed_and_a_broken_stream_is_not_begun_again_elsewhere(guesser):
    class Streaming(ScriptedVllm):
        def answer(self, path, body):
            if not (body and body.get("stream")):
                return super().answer(path, body)
            streams.append(body["seed"])
            choice = self._choice(0, body) | {"text": "\u2028"}
            events = [{"choices": [choice | {"token_ids": [token]}]} for token in (VOCABULARY.index("a"), EOS)]
            events[1:] = events[1:] if len(streams) == 1 else [{"error": {"message": "the engine died"}}]
            return 200, "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)

    def text():
        chunks = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], stream=True)
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    streams = []
    with (
        Streaming(guesser).serving() as one,
        Streaming(guesser).serving() as two,
        serve("inference", vllm_urls=f"{one.url},{two.url}") as served,
    ):
        client = openai.OpenAI(base_url=f"{served.url}/v1", api_key="none", max_retries=0)
        assert text() == "a"
        with pytest.raises(openai.APIError, match="the engine died"):
            text()
    assert len(streams) == 2
