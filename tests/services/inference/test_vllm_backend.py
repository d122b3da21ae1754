"""Replicas that fail, hang and restart. The faults are scripted; test_vllm.py repeats the main ones on a real vLLM."""

import asyncio
import re
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, aclosing, contextmanager

import psutil
import pytest

from hintrl_client import HintrlError
from hintrl_engine.sampler import ONE_TOKEN_REQUEST
from hintrl_services.inference.settings import InferenceSettings
from hintrl_services.inference.vllm.replica import Replica, weight_label
from hintrl_services.inference.weights import Weights
from tests.support import models, scripted_vllm
from tests.support.forks import start_hintrl
from tests.support.processes import alive, refusal, serve
from tests.support.scripted_vllm import ScriptedVllm, token_of
from tests.support.served import Driven, nudged
from tests.support.waiting import wait_for

COMMAND = f"{sys.executable} {scripted_vllm.__file__}"


@pytest.fixture
def pair(tmp_path, guesser):
    with ExitStack() as stack:
        replicas = [stack.enter_context(ScriptedVllm(guesser).serving()) for _ in range(2)]

        @contextmanager
        def start():
            variables = {"shared_dir": tmp_path, "weights_dir": tmp_path / "store", "update_seconds": 1}
            with serve("inference", vllm_urls=",".join(r.url for r in replicas), **variables) as served:
                yield Driven(served.url, guesser, tmp_path)

        service = stack.enter_context(start())
        service.start_another = start
        yield service, *replicas


def tokens(service, groups=4):
    """Groups that are asked for together spread over the replicas."""
    reply = service.generate(prompts=[[1, 2]] * groups, max_tokens=1, n=3)
    return {sample["token_ids"][0] for result in reply.json()["results"] for sample in result["samples"]}


def test_a_frozen_replica_holds_up_no_sample_and_no_pause_and_a_slow_one_is_waited_for(guesser):
    async def sample(url):
        settings = InferenceSettings(vllm_urls=url, vllm_silence_seconds=5)
        async with aclosing(Replica(url, settings)) as replica:
            await replica.fetch_model_info()
            return await replica.complete({"temperature": 1})

    async def sample_and_pause(url):
        async with aclosing(Replica(url, InferenceSettings(vllm_urls=url, vllm_silence_seconds=5))) as replica:
            return await asyncio.gather(sample(url), replica.interrupt(), return_exceptions=True)

    thaw = threading.Event()
    slow = {"/v1/completions": [lambda: wait_for(lambda: vllm.calls.count("/health") > 5)]}
    with ScriptedVllm(guesser, faults=slow).serving() as vllm:
        assert asyncio.run(sample(vllm.url)).is_success
        vllm.faults = {"/v1/completions": [thaw], "/pause": [thaw], "/health": [thaw] * 100}
        assert all("hangs" in str(error) for error in asyncio.run(sample_and_pause(vllm.url)))
        thaw.set()


def test_an_update_interrupts_a_partial_sample_which_goes_on_from_its_tokens_with_a_new_seed(tmp_path, guesser):
    class Interruptible(ScriptedVllm):
        """It holds a request for two tokens until it is paused, and then answers with one or refuses."""

        def answer(self, path, body):
            if path == "/v1/completions" and body["prompt"][0] == 7:
                asked.append((body["prompt"], body["max_tokens"], body["n"], body["seed"]))
                if body["max_tokens"] == 2 and not answered.is_set():
                    reply = super().answer(path, body)
                    wait_for(lambda: self.paused)
                    return reply if body["prompt"] == [7] else (503, {})
                reply = super().answer(path, body)
                for choice in reply[1]["choices"]:
                    choice["token_ids"] *= body["max_tokens"]
                    choice["logprobs"]["token_logprobs"] *= body["max_tokens"]
                return reply
            if path == "/resume" and asked:
                answered.set()
            return super().answer(path, body)

    asked, answered = [], threading.Event()
    with (
        Interruptible(guesser).serving() as vllm,
        serve("inference", vllm_urls=vllm.url, shared_dir=tmp_path) as served,
    ):
        service = Driven(served.url, guesser, tmp_path)
        service.update(None, 0).raise_for_status()
        with ThreadPoolExecutor() as pool:
            reply = pool.submit(service.generate, prompts=[[7], [7, 8]], n=2, max_tokens=2, follow_run="ours")
            wait_for(lambda: len(asked) == 2)
            assert service.http.post("/v1/sleep", json={"run": "ours"}).status_code == 409
            service.update(service.write(service.tensors(2)), 1).raise_for_status()
    old, new = token_of(guesser), vllm.token
    begun, refused = (result["samples"] for result in reply.result().json()["results"])
    assert [(s["token_ids"], s["weight_version"], s["later_versions"]) for s in begun] == [
        ([old, new], 0, [[1, 1]])
    ] * 2
    assert [(s["token_ids"], s["weight_version"], "later_versions" in s) for s in refused] == [
        ([new] * 2, 1, False)
    ] * 2
    assert sorted(each[:3] for each in asked[2:]) == sorted([([7, 8], 2, 2), ([7, old], 1, 1), ([7, old], 1, 1)])
    assert len({seed + index for _, _, n, seed in asked for index in range(n)}) == 6


def test_vllm_is_sent_top_p_and_top_k_even_when_they_keep_every_token(tmp_path, guesser):
    """Left out, they would come from the model's generation_config.json."""

    class Recording(ScriptedVllm):
        def answer(self, path, body):
            if path == "/v1/completions" and body["prompt"][0] == 7:
                asked.append((body["top_p"], body["top_k"]))
            return super().answer(path, body)

    asked = []
    with Recording(guesser).serving() as vllm, serve("inference", vllm_urls=vllm.url, shared_dir=tmp_path) as served:
        for truncation in ({"top_p": 0.7, "top_k": 5}, {}):
            Driven(served.url, guesser, tmp_path).samples(prompts=[[7]], max_tokens=1, **truncation)
    assert asked == [(0.7, 5), (1, 0)]


def test_an_update_also_interrupts_a_replica_that_went_out_with_samples_in_progress(pair):
    service, _, two = pair
    service.update(None, 0).raise_for_status()
    two.faults["/v1/completions"] = held = [lambda: wait_for(lambda: two.paused)]
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(service.generate, prompts=[[1, 2]] * 2, max_tokens=1, follow_run="ours")
        wait_for(lambda: not held)
        two.faults["/weight_info"] = failures = [404] * 1000
        wait_for(lambda: len(failures) < 999)
        service.update(new := service.write(service.tensors(2))).raise_for_status()
    drawn = {result["samples"][0]["token_ids"][0] for result in reply.result().json()["results"]}
    assert token_of(new.parent) in drawn


def test_an_update_that_outlasts_its_run_does_not_take_the_lease_back(pair):
    service, *replicas = pair
    held, released = [], threading.Event()
    for replica in replicas:
        replica.faults["/v1/completions"] = [lambda: (held.append(True), released.wait(60))]
    with ThreadPoolExecutor() as pool:
        pool.submit(service.generate, max_tokens=1)  # the update must wait for this sample
        wait_for(lambda: held)
        update = pool.submit(service.update, None)
        wait_for(lambda: service.http.get("/v1/weights").json()["lease"] == "ours")
        service.http.post("/v1/lease", json={"run": "ours", "release": True})
        released.set()
    assert (update.result().json()["run"], update.result().json()["lease"]) == ("ours", None)
    assert service.http.post("/v1/lease", json={"run": "next"}).is_success


def test_a_group_is_one_request_and_groups_spread_over_the_replicas(pair):
    service, *replicas = pair
    for replica in replicas:
        replica.calls.clear()
    assert tokens(service) == {token_of(service.model)}
    assert [replica.calls.count("/v1/completions") for replica in replicas] == [2, 2]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"token_ids": [], "finish_reason": "abort"}, "gave up on a sample (abort)"),
        ({"logprobs": {"token_logprobs": [None]}}, "not finite"),
        ({"logprobs": {"token_logprobs": [-9999.0]}}, "not finite"),
        ({"logprobs": None}, "not finite"),
        ({"token_ids": "text"}, "unreadable reply"),
    ],
)
def test_a_faulty_sample_is_a_named_error(guesser, fields, cause):
    class Faulty(ScriptedVllm):
        def _choice(self, index, body):
            return super()._choice(index, body) | fields

    async def sample(vllm):
        async with aclosing(Replica(vllm.url, InferenceSettings(vllm_urls=vllm.url))) as replica:
            await replica.fetch_model_info()
            await replica.set_label(weight_label(weights := Weights("0" * 64, str(guesser))), 0)
            await replica.sample(ONE_TOKEN_REQUEST, weights)

    with Faulty(guesser).serving() as vllm, pytest.raises(HintrlError, match=re.escape(cause)):
        asyncio.run(sample(vllm))


def test_a_reply_is_freed_without_a_garbage_collection(guesser):
    async def reply(vllm):
        async with aclosing(Replica(vllm.url, InferenceSettings(vllm_urls=vllm.url))) as replica:
            return weakref.ref(await replica._request("/v1/models", None, 30))()

    with ScriptedVllm(guesser).serving() as vllm:
        assert asyncio.run(reply(vllm)) is None


def test_if_one_replica_refuses_the_weights_all_go_back(pair):
    service, one, two = pair
    old, new = (service.write(service.tensors(scale)) for scale in (2, 3))
    service.update(old, 1).raise_for_status()
    two.faults["/collective_rpc"] = [500]
    assert "earlier weights still serve" in service.update(new, 2).text
    assert {one.token, two.token} == tokens(service) == {token_of(old.parent)}
    assert service.http.get("/v1/weights").json()["version"] == 1


@pytest.mark.parametrize("fault", [None, threading.Event()], ids=["dies", "hangs"])
def test_a_replica_that_is_lost_in_an_update_is_out_until_it_has_the_weights(pair, fault):
    service, one, two = pair
    new = service.write(service.tensors(2))
    two.faults["/collective_rpc"] = [fault]
    service.update(new).raise_for_status()
    assert tokens(service) == {token_of(new.parent)}
    wait_for(lambda: two.token == one.token and not two.paused)


def test_if_every_replica_is_lost_the_update_is_a_named_error_and_the_old_weights_return(pair):
    service, *replicas = pair
    for replica in replicas:
        replica.faults["/collective_rpc"] = [threading.Event()]
    reply = service.update(service.write(service.tensors(2)))
    assert (reply.status_code, "did not answer in time" in reply.text) == (503, True)
    wait_for(lambda: service.http.get("/readyz").is_success)
    assert tokens(service) == {token_of(service.model)}


@pytest.mark.parametrize("moment", ["between requests", "between the check and the request"])
def test_a_replica_that_restarts_never_serves_its_first_weights(pair, moment):
    service, one, two = pair
    new = service.write(service.tensors(2))
    service.update(new).raise_for_status()
    if moment == "between requests":
        one.restart()
    else:
        one.faults["/v1/completions"] = [one.restart]
    assert tokens(service) == {token_of(new.parent)}
    wait_for(lambda: one.token == two.token)


@pytest.mark.parametrize("faults", [[None], [None] * 2, [500], [200]], ids=["dropped", "twice", "500", "other shape"])
def test_polls_that_fail_abort_no_sample_and_the_watcher_lives(pair, faults):
    service, one, two = pair
    new = service.write(service.tensors(2))
    service.update(new).raise_for_status()
    one.calls.clear()
    one.faults["/weight_info"] = list(faults)
    wait_for(lambda: one.calls.count("/weight_info") >= len(faults) + 2)
    assert "/pause" not in one.calls
    assert tokens(service) == {token_of(new.parent)}
    one.restart()
    wait_for(lambda: one.token == two.token)


def test_a_replica_that_hangs_on_its_polls_holds_up_no_update(pair):
    service, one, two = pair
    one.faults["/weight_info"] = [500, hang := threading.Event()]
    wait_for(lambda: not one.faults["/weight_info"])
    one.calls.clear()
    service.update(new := service.write(service.tensors(2))).raise_for_status()
    assert (two.token, one.calls) == (token_of(new.parent), [])  # it is still in that one poll
    hang.set()
    wait_for(lambda: one.token == two.token)


def test_a_failed_poll_does_not_wake_a_replica_whose_gpu_the_trainer_is_using(pair):
    service, one, _ = pair
    service.http.post("/v1/sleep", json={"run": "ours"}).raise_for_status()
    one.calls.clear()
    one.faults["/weight_info"] = [500]
    wait_for(lambda: len(one.calls) >= 3)
    assert set(one.calls) == {"/weight_info"}


def test_a_replica_that_comes_back_set_up_wrongly_stays_out_though_it_has_the_weights(pair):
    service, one, _ = pair
    one.mode = "raw_logprobs"
    one.calls.clear()
    one.restart()
    wait_for(lambda: one.calls.count("/tokenize") >= 2)
    one.token = -2
    assert tokens(service) == {token_of(service.model)}


@pytest.mark.parametrize(
    "faults", [{}, {"/init_weight_transfer_engine": [500]}, {"/update_weights": [500]}], ids=["wrong", "no", "fails"]
)
def test_a_replica_that_does_not_take_patches_rightly_reloads_them(pair, faults):
    """The scripted one accepts a patch and ignores it, which its checksums then show."""
    service, one, two = pair
    one.faults |= faults
    tensors = service.tensors()
    for version in (1, 2, 3):
        before, tensors = tensors, nudged(tensors, version)
        service.patch(before, tensors, version).raise_for_status()
        assert {one.token, two.token} == tokens(service) == {token_of(service.write(tensors).parent)}
    assert one.calls.count("/init_weight_transfer_engine") == 1


def test_if_one_replica_refuses_a_patch_all_go_back_and_the_patch_can_come_again(pair):
    service, one, two = pair
    first = nudged(service.tensors(), 1)
    second = nudged(first, 2)
    service.patch(service.tensors(), first, 1).raise_for_status()
    two.faults["/collective_rpc"] = [500]
    assert "earlier weights still serve" in service.patch(first, second, 2).text
    assert {one.token, two.token} == {token_of(service.write(first).parent)}
    service.patch(first, second, 2).raise_for_status()
    assert tokens(service) == {token_of(service.write(second).parent)}


def test_an_upload_outlasts_an_outage_of_every_replica(pair):
    service, *replicas = pair
    for replica in replicas:
        replica.faults["/collective_rpc"] = [500, 500]  # as when its engine is dying
    new = service.write(service.tensors(2))
    assert service.update(new, upload=True).status_code == 503
    wait_for(
        lambda: service.update(new, folder=None).raise_for_status() if service.http.get("/readyz").is_success else None
    )
    assert tokens(service) == {token_of(new.parent)}


def test_a_service_that_restarts_keeps_the_weights_and_the_lease(pair):
    service = pair[0]
    new = service.write(service.tensors(2))
    state = service.update(new, 5).json()
    with service.start_another() as restarted:
        assert restarted.http.get("/v1/weights").json() == state
        assert tokens(restarted) == {token_of(new.parent)}
        assert "has restarted" in restarted.patch(service.tensors(2), nudged(service.tensors(2), 1), 6).text


def test_a_vllm_that_is_set_up_wrongly_is_refused_with_the_flag_to_give(guesser, tmp_path):
    models.network().save_pretrained(tmp_path)
    (other := models.tokenizer()).add_tokens(["answer"])
    other.save_pretrained(tmp_path)
    for replica, advice in [
        (ScriptedVllm(guesser, mode="raw_logprobs"), "--logprobs-mode processed_logprobs"),
        (ScriptedVllm(guesser, mode="processed_logits"), "--logprobs-mode processed_logprobs"),
        (ScriptedVllm(guesser, faults={"/weight_info": [404]}), "VLLM_SERVER_DEV_MODE=1"),
        (ScriptedVllm(tmp_path), "--tokenizer"),
    ]:
        with replica.serving():
            result = start_hintrl(
                "serve", "inference", "--port=0", "--model", guesser, "--vllm-url", replica.url
            ).result()
        assert advice in refusal(result)


def test_replicas_are_started_watched_and_never_outlive_the_service(guesser, tmp_path):
    flags = ["--model", guesser, "--vllm-command", COMMAND, "--vllm-replica", "cpu", "--vllm-replica", "2,3"]
    process = start_hintrl("serve", "inference", "--port=0", *flags, shared_dir=tmp_path, weights_dir=tmp_path)
    service = Driven(process.await_url(), guesser, tmp_path)
    new = service.write(service.tensors(2))
    service.update(new).raise_for_status()

    def servers():
        return [server for guard in psutil.Process(process.pid).children() for server in guard.children()]

    places = {
        (s.environ().get("CUDA_VISIBLE_DEVICES"), s.cmdline()[-1], s.environ()["VLLM_SERVER_DEV_MODE"])
        for s in servers()
    }
    assert places == {(None, "1", "1"), ("2,3", "2", "1")}
    for server in servers():
        server.kill()
    wait_for(lambda: process.stderr.count("is back") == 2)
    assert tokens(service) == {token_of(new.parent)}
    children = psutil.Process(process.pid).children(recursive=True)
    psutil.Process(process.pid).kill()
    wait_for(lambda: not alive(children), 30)


def test_a_replica_that_cannot_start_says_why(guesser):
    def start(command, **variables):
        flags = ["--port=0", "--model", guesser, "--vllm-command", command, "--vllm-replica", "0"]
        return start_hintrl("serve", "inference", *flags, **variables).result()

    assert "vLLM has stopped: ValueError: no room on the GPU" in refusal(start(COMMAND, vllm_args="--fail 1"), 1)
    assert "`vllm` extra" in refusal(start("no-such-vllm serve"))
