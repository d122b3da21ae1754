import base64
import json
import struct

import numpy as np
import pytest
from pydantic import ValidationError

from hintrl_client.inference_wire import CompactGeneration, CompactResults
from hintrl_engine.sampler import Sample
from hintrl_services.inference.encoding import to_compact, to_lists, to_samples

SAMPLES = [Sample([0, 2**31 - 1, 70_000], [-0.1, -1e-30, -9998.5], "length", 3), Sample([255], [0.0], "stop", 3)]


@pytest.mark.parametrize("encode", [to_compact, to_lists])
def test_the_trainer_reads_either_form_without_loss(encode):
    reply = f'{{"results": [{encode(SAMPLES).model_dump_json()}]}}'
    samples = to_samples(CompactResults.model_validate_json(reply).results[0])
    assert samples == SAMPLES != SAMPLES[::-1]
    assert {(s.tokens.dtype, s.logprobs.dtype) for s in samples} == {(np.dtype("int32"), np.dtype("float32"))}


def test_the_compact_form_is_as_documented():
    sample = json.loads(to_compact(SAMPLES).model_dump_json())["samples"][0]
    assert base64.urlsafe_b64decode(sample["token_ids"]) == struct.pack("<3i", 0, 2**31 - 1, 70_000)
    assert base64.urlsafe_b64decode(sample["logprobs"]) == struct.pack("<3f", -0.1, -1e-30, -9998.5)


@pytest.mark.parametrize(("token_ids", "logprobs"), [("AAAA", "AAAA"), ("AAAAAA==", "")])
def test_a_torn_array_is_refused(token_ids, logprobs):
    sample = {"token_ids": token_ids, "logprobs": logprobs, "finish_reason": "stop", "weight_version": 0}
    with pytest.raises(ValidationError, match="four bytes for every token"):
        CompactGeneration.model_validate_json(json.dumps({"samples": [sample]}))
