"""Bodies under the size limit that would cost far more than their size, and fields that would be misread."""

import json
import unicodedata
from hashlib import sha256

import httpx
import pytest
from pydantic import ValidationError

from hintrl_client import GenerateRequest, HintItem, WeightUpdate, problem_id, wire
from hintrl_services.common.fast_json import MAX_CONTAINERS, MAX_STRINGS, MAX_VALUES
from hintrl_services.inference.chat import ChatRequest

MANY = 20_000
KEYS = {f"k{number}": 0 for number in range(MANY)}
UPDATE = {"run": "r", "version": 1}


def send(url, content, method="POST"):
    return httpx.request(method, url, content=content, headers={"content-type": "application/json"}, timeout=60)


@pytest.mark.parametrize(
    ("model", "body"),
    [
        (wire.RewardRequest, {"items": [], **KEYS}),
        (wire.RewardRequest, {"items": [KEYS]}),
        (wire.LookupRequest, {"items": [0] * MANY}),
        (wire.ImportRequest, {"items": [{}] * MANY}),
        (GenerateRequest, {"prompts": [[-1] * MANY], "seeds": [-1] * MANY, "stop": ["x"] * MANY}),
        (GenerateRequest, {"prompts": [[]] * MANY}),
        (WeightUpdate, UPDATE | {"files": KEYS}),
        (WeightUpdate, UPDATE | {"files": {}, "adapter": KEYS}),
        (ChatRequest, {"messages": [KEYS], "stop": [[]] * MANY, **KEYS}),
        (ChatRequest, {"messages": [0] * MANY}),
    ],
)
def test_many_faults_make_few_errors(model, body):
    with pytest.raises(ValidationError) as refusal:
        model.model_validate(body)
    assert refusal.value.error_count() <= 5


def test_a_body_with_too_many_parts_is_refused_before_it_is_parsed(reward_url):
    """None of them is JSON, so a parser would have said that."""
    for content, cause in [
        (b"[" + b"0," * MAX_VALUES, f"over {MAX_VALUES} values"),
        (b'["\\\\",' + b"[]," * MAX_CONTAINERS, f"over {MAX_CONTAINERS} arrays"),
        (('["\\"",' + "{}," * MAX_CONTAINERS).encode("utf-16"), f"over {MAX_CONTAINERS} arrays"),
        (b"{" + b'"":0,' * (MAX_STRINGS + 1), f"over {MAX_STRINGS} strings"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[" + b"9" * 100_000, "too many digits"),
    ]:
        reply = send(f"{reward_url}/v1/rewards", content)
        assert (reply.status_code, cause in reply.text) == (422, True), reply.text


def test_brackets_and_quotes_inside_a_text_do_not_count(reward_url):
    for count in (MAX_CONTAINERS, 3 * MAX_STRINGS):
        item = {"question": "\\", "completion": '\\"[[],\\' * count + " \\boxed{1}", "answer": 1}
        reply = send(f"{reward_url}/v1/rewards", json.dumps({"items": [item]}))
        assert reply.json()["results"][0]["status"] == "correct"


@pytest.mark.parametrize("value", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_a_number_that_is_not_finite_is_no_text(reward_url, hints_url, value):
    hint = {"question": "Not finite", "answer": "1", "hint": "Think.", "solution": "S"}
    reward = {"completion": "\\boxed{1}", "answer": "1", "question": "Q"}
    for method, url, item in [("PUT", f"{hints_url}/v1/hints", hint), ("POST", f"{reward_url}/v1/rewards", reward)]:
        for name in item:
            reply = send(url, json.dumps({"items": [item | {name: "?"}]}).replace('"?"', value), method)
            assert (reply.status_code, f"items.0.{name}: " in reply.text) == (422, True)
    assert httpx.get(f"{hints_url}/v1/hints/{problem_id('Not finite')}").status_code == 404
    with pytest.raises(ValidationError, match="finite"):
        HintItem(**hint | {"hint": float(value)})


def test_a_query_parameter_that_would_be_ignored_is_refused(hints_url):
    assert httpx.get(f"{hints_url}/v1/hints?after=0&all_versions=1").status_code == 200
    reply = httpx.get(f"{hints_url}/v1/hints?all_version=1")
    assert (reply.status_code, "all_version" in reply.text) == (422, True)


def test_an_id_is_that_of_the_whole_normalised_question_and_endless_marks_do_not_hang():
    for question in ("e\u0301 \u1112\u1161\u11ab =\u0338", "\u2500" * 999 + "a\u0316\u0301\u0323", "\u0f73" * 200):
        assert problem_id(question) == sha256(unicodedata.normalize("NFC", question).encode()).hexdigest()[:32]
    assert problem_id(" ab\u00a0\n" * 50_000) == sha256(b" ".join([b"ab"] * 50_000)).hexdigest()[:32]
    assert problem_id("a" + "\u0301\u0316" * 500_000) != problem_id("a")  # hours, if it were quadratic
