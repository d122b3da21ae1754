"""What the contract cannot show without control over the sampler's pace."""

import openai
import pytest

from hintrl_services.inference.chat_stream import settled
from tests.support.forks import start_hintrl
from tests.support.served import Driven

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
"""


@pytest.mark.parametrize(
    ("text", "stops", "expected"),
    [("ab\ufffd", [], "ab"), ("one\n", ["\n\n"], "one"), ("a </", ["</s>", "/x"], "a "), ("a<b", ["</s>"], "a<b")],
)
def test_text_that_may_still_change_is_held_back(text, stops, expected):
    assert settled(text, stops) == expected


def test_tokens_arrive_while_they_are_drawn_and_an_unread_stream_holds_up_no_update(guesser, tmp_path):
    (gate := tmp_path / "gate").touch()
    flags = ["--port=0", "--model", guesser]
    process = start_hintrl("serve", "inference", *flags, prelude=PACED.format(gate=gate), shared_dir=tmp_path)

    def stream():
        gate.write_text("")
        messages, text = [{"role": "user", "content": "Hi"}], ""
        chunks = client.chat.completions.create(model="any", messages=messages, max_tokens=50, stream=True)
        while text != "aaa":
            text += next(chunks).choices[0].delta.content
        return chunks

    try:
        service = Driven(process.await_url(), guesser, tmp_path)
        client = openai.OpenAI(base_url=f"{service.url}/v1", api_key="none", max_retries=0)
        chunks = stream()
        gate.write_text("go")
        service.update(service.write(service.tensors(2))).raise_for_status()
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "a" * 47

        chunks = stream()
        gate.write_text("fail")
        with pytest.raises(openai.APIError, match="the sampler broke"):
            list(chunks)
    finally:
        process.kill()
