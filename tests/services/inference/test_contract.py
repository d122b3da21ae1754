"""One contract for both back ends."""

import asyncio
import itertools
import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from transformers import AutoModelForCausalLM, TopKLogitsWarper, TopPLogitsWarper

from hintrl_client import AsyncInferenceClient, GenerateRequest, HintClient
from hintrl_client.inference_wire import CompactGeneration
from hintrl_services.inference.encoding import to_samples
from tests.support import models, vllm
from tests.support.processes import metric, serve
from tests.support.served import PROMPT, Driven, nudged, sha256
from tests.support.servers import RedisServer

CLOSE = 1e-3


@pytest.fixture(scope="module", params=["builtin", pytest.param("vllm", marks=pytest.mark.vllm)])
def running(request, tmp_path_factory):
    folder, redis = tmp_path_factory.mktemp("service"), RedisServer()
    if request.param == "vllm":
        model, flags = vllm.model_folder(), ["--vllm-url", request.getfixturevalue("vllm_url")]
    else:
        model, flags = folder / "model", []
        models.network().save_pretrained(model)
        models.tokenizer().save_pretrained(model)
    (folder / "shared").mkdir()
    variables = {"weights_dir": folder / "store", "shared_dir": folder / "shared", "redis_url": redis.url}
    with serve("inference", "--model", model, *flags, patience=600, precision="float32", **variables) as served:
        service = Driven(served.url, model, folder / "shared")
        service.store, service.redis = folder / "store", redis
        service.takes_adapters = request.param == "builtin" or vllm.takes_adapters(flags[1])
        yield service
    redis.kill()


@pytest.fixture
def service(running):
    running.update(None, 0).raise_for_status()
    return running


def network(service, tensors=None):
    loaded = AutoModelForCausalLM.from_pretrained(service.model, dtype=torch.float32)
    loaded.load_state_dict(tensors or {}, strict=False)
    return loaded


@pytest.mark.parametrize("temperature", [0, 0.6, 1])
def test_log_probs_are_taken_at_the_temperature(service, temperature):
    assert service.error(network(service), temperature) < CLOSE


@pytest.mark.parametrize(("top_p", "top_k"), [(0.5, 0), (1, 3), (0.7, 5), (1e-6, 0)])
def test_top_p_and_top_k_keep_what_transformers_keeps_and_are_cached_apart(service, top_p, top_k):
    asked = {"n": 8, "max_tokens": 1, "temperature": 1.5, "cache": True}
    service.samples(**asked)
    with torch.no_grad():
        logits = network(service)(torch.tensor([PROMPT])).logits[:, -1] / 1.5
    (expected,) = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k or 10**6)(None, logits)).log_softmax(-1)
    for sample in service.samples(top_p=top_p, top_k=top_k, **asked):
        assert sample["logprobs"] == pytest.approx(expected[sample["token_ids"]].tolist(), abs=CLOSE)


def test_seeds_repeat_and_neighbouring_ones_share_no_samples(service):
    def tokens(**fields):
        return [tuple(sample["token_ids"]) for sample in service.samples(temperature=2, max_tokens=8, **fields)]

    assert tokens(seed=5, n=4) == tokens(seed=5, n=4)
    assert len({*tokens(seed=5, n=4), *tokens(seed=6, n=4), *tokens(seed=None), *tokens(seed=None)}) == 10
    assert tokens(seeds=[7, 8, 3]) == tokens(seeds=[7]) + tokens(seeds=[8]) + tokens(seeds=[3])


def test_a_stop_token_ends_a_sample_and_is_part_of_it(service):
    (free,) = service.samples(temperature=2)
    stop = free["token_ids"][2]
    length = free["token_ids"].index(stop) + 1  # it may have come up earlier too
    (stopped,) = service.samples(temperature=2, stop=[stop])
    assert (free["finish_reason"], len(free["token_ids"])) == ("length", 4)
    assert (stopped["finish_reason"], stopped["token_ids"], len(stopped["logprobs"])) == (
        "stop",
        free["token_ids"][:length],
        length,
    )


@pytest.mark.parametrize("cache", [False, True])
def test_the_compact_reply_has_the_values_of_the_lists(service, cache):
    async def both():
        asked = GenerateRequest(prompts=[[1, 40], [41]], n=2, seed=3, max_tokens=5, stop=[], cache=cache)
        async with AsyncInferenceClient(service.url) as client:
            return await client.generate(asked), await client.generate_compact(asked)

    lists, compact = asyncio.run(both())
    assert [type(generation) for generation in compact] == [CompactGeneration] * 2
    for listed, generation in zip(lists, compact, strict=True):
        for expected, sample in zip(listed.samples, to_samples(generation), strict=True):
            assert sample.tokens.tolist() == expected.token_ids
            assert sample.logprobs.tolist() == pytest.approx(expected.logprobs, abs=0 if cache else CLOSE)


def test_what_cannot_be_sampled_is_refused(service):
    for fields in (
        {"prompts": [[10**7]]},
        {"prompts": [[]]},
        {"max_tokens": 10**7},
        {"top_p": 0},
        {"min_p": 0.1},
        {"temperature": 1e-3},
    ):
        assert service.generate(**fields).status_code == 422
    assert service.generate(weight_version=9).status_code == service.generate(checksum="0").status_code == 409


@pytest.mark.parametrize("upload", [False, True])
def test_after_an_update_a_repeated_prompt_scores_as_on_a_fresh_model(service, upload):
    service.samples()
    for version in (1, 2):
        tensors = service.tensors(-version)
        state = service.update(service.write(tensors), version, upload=upload).json()
        assert (state["run"], state["version"]) == ("ours", version)
        assert (
            service.error(network(service, tensors), weight_version=version) < CLOSE < service.error(network(service))
        )
    assert service.http.get("/v1/weights").json() == state
    assert len(list(service.store.rglob("*.safetensors"))) == 1
    assert not list(service.store.glob("*/uploads/*"))


@pytest.mark.parametrize("upload", [False, True])
def test_patches_before_and_after_whole_weights_serve_what_whole_weights_would(service, upload):
    tensors, patched = service.tensors(), []
    for version in range(1, 6):
        before, tensors = tensors, nudged(tensors, version)
        if version == 3:
            service.update(service.write(tensors), version).raise_for_status()
        else:
            service.patch(before, tensors, version, upload=upload).raise_for_status()
            patched.append((tensors, service.samples(weight_version=version)[0]["logprobs"]))
    assert len({tuple(logprobs) for _, logprobs in patched}) == 4
    for tensors, logprobs in patched:
        service.update(service.write(tensors)).raise_for_status()
        assert service.samples()[0]["logprobs"] == pytest.approx(logprobs, abs=1e-5)


def test_a_bad_patch_leaves_the_old_version_serving(service):
    good, norm = nudged(service.tensors(), 1), "model.norm.weight"
    state = service.patch(service.tensors(), good).json()
    samples, extra = service.samples(), {"extra": torch.ones(1)}
    for reply, cause in [
        (service.patch(good, nudged(good, 2), patch_of="0" * 64), "needs_whole_weights"),
        (service.patch(good, good | {norm: good[norm] * math.nan}), "broken_weights"),
        (service.patch(good | extra, good | extra), "segments"),
        (service.update(service.write(good), patch_of=state["checksum"]), "patch"),
        (service.update(None, patch_of=state["checksum"]), "a patch is one file"),
    ]:
        assert (reply.status_code, cause in reply.text) == (422, True), reply.text
    assert service.http.get("/v1/weights").json() == state
    assert service.samples()[0]["logprobs"] == pytest.approx(samples[0]["logprobs"], abs=1e-5)
    service.patch(good, better := nudged(good, 3), 2).raise_for_status()
    assert service.error(network(service, better)) < CLOSE


def test_an_adapter_is_served_replaced_and_dropped(service):
    if "VLLM_URL" in os.environ and not service.takes_adapters:
        pytest.skip("VLLM_URL's server was started without --enable-lora")
    assert service.takes_adapters
    layer = "model.layers.0.self_attn.v_proj"
    base = service.tensors()[f"{layer}.weight"].float()
    service.update(service.write(service.tensors(2))).raise_for_status()  # the adapter must not land on these
    for seed in (1, 2):
        torch.manual_seed(seed)
        a, b = torch.randn(8, base.shape[1]) / 8, torch.randn(base.shape[0], 8) / 8
        halves = {f"base_model.model.{layer}.lora_A.weight": a, f"base_model.model.{layer}.lora_B.weight": b}
        reply = service.update(service.write(halves, "adapter_model.safetensors"), seed, adapter={"alpha": 16})
        assert reply.is_success, reply.text
        assert service.error(network(service, {f"{layer}.weight": base + 2 * b @ a})) < CLOSE
    service.update(None, 3).raise_for_status()
    assert service.error(network(service)) < CLOSE


def test_a_bad_checkpoint_leaves_the_old_version_serving(service, tmp_path):
    good = service.tensors(3)
    state = service.update(service.write(good)).json()
    norm, outside = "model.norm.weight", service.write(service.tensors(2)).rename(tmp_path / "model.safetensors")
    torn, linked = service.write(good), service.write({})
    torn.write_bytes(torn.read_bytes()[:-9])
    linked.unlink()
    linked.symlink_to(outside)
    for reply, cause in [
        (service.update(torn), "not a whole safetensors file"),
        (service.update(service.write({k: v for k, v in good.items() if k != norm})), f"lack tensor {norm[6:]}"),
        (service.update(service.write(good | {"extra": torch.ones(1)})), "unknown tensor extra"),
        (service.update(service.write(good | {norm: good[norm][1:].clone()})), "norm.weight is"),
        (service.update(service.write(good | {norm: good[norm] * math.nan})), "broken_weights"),
        (service.update(service.write(good), files={"model.safetensors": "0" * 64}), "SHA-256"),
        (service.update(service.write(good, "pytorch_model.bin")), "safetensors"),
        (service.update(torn, files={"../model.safetensors": sha256(torn)}), "pattern"),
        (service.update(outside, folder=str(tmp_path)), "inside the service's shared folder"),
        (service.update(linked), "inside the service's shared folder"),
        (service.update(service.write(good, "adapter_model.safetensors"), adapter={"alpha": 1}), "adapts no layer"),
        (service.http.put(f"/v1/weights/files/{'0' * 64}?run=ours", content=b"other"), "SHA-256"),
    ]:
        assert (reply.status_code, cause in reply.text) == (422, True), reply.text
    assert service.update(outside, folder=None).status_code == 404
    assert service.http.get("/v1/weights").json() == state
    assert service.error(network(service, good)) < CLOSE
    assert len(list(service.store.rglob("*.safetensors"))) == 1


def test_samples_during_updates_come_wholly_from_the_version_that_they_name(service):
    tensors, done = {0: None, 1: service.tensors(-1), 2: service.tensors(3)}, threading.Event()

    def keep_sampling():
        samples = []
        while not done.is_set():
            samples += service.samples(max_tokens=6)
        return samples + service.samples(max_tokens=6)

    with ThreadPoolExecutor() as pool:
        streams = [pool.submit(keep_sampling) for _ in range(3)]
        try:
            for version in (1, 2):
                service.update(service.write(tensors[version]), version).raise_for_status()
        finally:
            done.set()
    seen = {(s["weight_version"], tuple(s["token_ids"])): s["logprobs"] for stream in streams for s in stream.result()}
    assert {0, 2} <= {version for version, _ in seen}
    for (version, tokens), logprobs in seen.items():
        expected = models.solo_logprobs(network(service, tensors[version]), PROMPT, tokens, 1)
        assert logprobs == pytest.approx(expected.tolist(), abs=CLOSE)


def test_samples_that_follow_a_run_go_on_across_updates_and_each_token_has_its_versions_log_prob(service):
    tensors, fields = [None, service.tensors(-1), service.tensors(3)], {"follow_run": "ours", "n": 3, "max_tokens": 48}
    files, versions = [None, *map(service.write, tensors[1:])], itertools.count(1)
    with ThreadPoolExecutor() as pool:
        for attempt in range(100):  # until an update has come in mid-response
            sampling = pool.submit(service.samples, **fields)
            time.sleep(0.005 * 1.5 ** (attempt % 16))
            service.update(files[(version := next(versions)) % 3], version).raise_for_status()
            if any("later_versions" in sample for sample in sampling.result()):
                break
    assert any("later_versions" in sample for sample in sampling.result())
    assert len({tuple(sample["token_ids"]) for sample in sampling.result()}) == 3
    for sample in sampling.result():
        assert (len(sample["token_ids"]), sample["finish_reason"]) == (48, "length")
        expected = torch.zeros(48)
        for version, start in [(sample["weight_version"], 0), *sample.get("later_versions", ())]:
            drew = network(service, tensors[version % 3])
            expected[start:] = models.solo_logprobs(drew, PROMPT, sample["token_ids"], 1).detach()[start:]
        assert sample["logprobs"] == pytest.approx(expected.tolist(), abs=CLOSE)


def test_a_request_that_follows_a_run_takes_neither_anothers_weights_nor_older_ones(service):
    service.update(None, 3).raise_for_status()
    asked = [{"weight_version": 2}, {"weight_version": 4}, {"follow_run": "theirs"}, {"cache": True}]
    assert [service.generate(**{"follow_run": "ours"} | each).status_code for each in asked] == [200, 409, 409, 422]


def test_only_the_run_with_the_lease_may_send_weights(service):
    for reply in (
        service.update(None, run="theirs"),
        service.http.put(f"/v1/weights/files/{'0' * 64}?run=theirs"),
        service.http.post("/v1/sleep", json={"run": "theirs"}),
        service.http.post("/v1/lease", json={"run": "theirs"}),
    ):
        assert (reply.status_code, "'ours' is using this service" in reply.text) == (409, True)
    service.http.post("/v1/lease", json={"run": "ours", "release": True})
    assert service.update(None, run="theirs").json()["lease"] == "theirs"
    service.http.post("/v1/lease", json={"run": "theirs", "release": True})


def test_generations_are_cached_in_redis_by_the_weights_checksum(service):
    def sampled(**fields):
        before = metric(service.url, "hintrl_generated_tokens_total", path="model")
        return service.samples(cache=True, **fields), metric(
            service.url, "hintrl_generated_tokens_total", path="model"
        ) > before

    first, _ = sampled()
    assert sampled() == (first, False)
    assert service.redis.client.keys(f"*{service.http.get('/v1/weights').json()['checksum']}*")
    assert [sampled(seed=None)[1], sampled(seed=None)[1], sampled(temperature=0.5)[1]] == [True] * 3
    service.update(service.write(service.tensors(2)))
    assert sampled()[1]
    service.update(None, 7)
    assert sampled() == ([first[0] | {"weight_version": 7}], False)


def test_it_wakes_by_itself_after_sleep(service):
    tensors = service.tensors(2)
    for then in (lambda: service.update(service.write(tensors)).raise_for_status(), lambda: None):
        service.http.post("/v1/sleep", json={"run": "ours"}).raise_for_status()
        then()
        assert service.error(network(service, tensors)) < CLOSE


def chat(service, **fields):
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 12, "seed": 1, "temperature": 2}
    return service.http.post("/v1/chat/completions", json=body | fields)


def test_a_chat_ends_before_a_stop_text_and_gives_log_probs(service):
    (free,) = chat(service, logprobs=True).json()["choices"]
    text, entries = free["message"]["content"], free["logprobs"]["content"]
    assert entries
    assert all(entry["logprob"] < 0 for entry in entries)
    stop = next(c for c in text[len(text) // 2 :] + text if c.isascii())
    for given in (stop, ["no such text", stop]):
        reply = chat(service, stop=given, logprobs=True).json()
        (stopped,) = reply["choices"]
        assert (stopped["message"]["content"], stopped["finish_reason"]) == (text.partition(stop)[0], "stop")
        used = entries[: reply["usage"]["completion_tokens"]]
        assert [entry["token"] for entry in stopped["logprobs"]["content"]] == [entry["token"] for entry in used]
        assert stop in used[-1]["token"]
    assert chat(service, max_tokens=1, max_completion_tokens=9).json()["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_p": 0.8, "stop": ["e", "ab"]}], ids=str)
def test_openais_client_streams_the_reply_that_it_gets_whole(service, options):
    client = openai.OpenAI(base_url=f"{service.url}/v1", api_key="none", max_retries=0)
    asked = {"model": "any", "messages": [{"role": "user", "content": "Hello"}], "n": 2, "max_tokens": 24}
    asked |= {"seed": 1, "temperature": 1, "logprobs": True} | options
    whole = client.chat.completions.create(**asked)
    *chunks, last = client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content or "" for part in parts) == choice.message.content
        assert [part.finish_reason for part in parts] == [*[None] * (len(parts) - 1), choice.finish_reason]
        logprobs = [entry.logprob for part in parts if part.logprobs for entry in part.logprobs.content]
        assert logprobs == pytest.approx([entry.logprob for entry in choice.logprobs.content], abs=CLOSE)
    with pytest.raises(openai.UnprocessableEntityError, match="context"):
        client.chat.completions.create(**asked | {"messages": [{"role": "user", "content": "a " * 9000}]}, stream=True)


def test_a_chat_option_that_would_be_ignored_is_refused_unless_it_does_nothing(service):
    neutral = {"top_p": 1.0, "stream": False, "tools": [], "frequency_penalty": 0, "stop": None, "audio": None}
    assert chat(service, **neutral).json()["choices"] == chat(service).json()["choices"]
    named = {"messages": [{"role": "user", "content": "Hi", "name": "Ann"}]}
    for fields in ({"min_p": 0.1}, {"top_logprobs": 2}, {"logit_bias": {"1": 5}}, {"tmp": 1}, named):
        reply = chat(service, **fields)
        assert (reply.status_code, next(iter(fields)) in reply.json()["error"]["message"]) == (422, True)
    assert "characters" in chat(service, messages=[{"role": "user", "content": "a " * 2**20}]).text


def test_it_can_be_the_hint_services_teacher(service, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3, "n": 2, "model": "any", "top_p": 1}
    reply = service.http.post("/v1/chat/completions", json=chat).json()
    assert [choice["message"]["role"] for choice in reply["choices"]] == ["assistant"] * 2

    teacher = {"teacher_url": service.url, "teacher_model": "policy", "teacher_max_tokens": 60}
    with serve("hints", database_url=f"sqlite:///{tmp_path}/hints.db", **teacher) as hints:
        queries = [
            {"question": f"Ann has {n} pears and eats 3. How many are left?", "answer": n - 3} for n in range(20, 26)
        ]
        results = HintClient(hints.url).lookup(queries)
    print(*((result.hint or result.reason) for result in results), sep="\n")
    assert "generated" in {result.status for result in results} <= {"generated", "rejected"}
