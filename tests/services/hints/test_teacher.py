"""Teachers that stall or flood, and hosted ones that each take other parameters."""

import asyncio
import gzip
import json
from contextlib import aclosing, suppress

import pytest
from prometheus_client import CollectorRegistry

from hintrl_client import HintQuery, ServiceError
from hintrl_services.hints.service import HintService
from hintrl_services.hints.settings import HintSettings
from hintrl_services.hints.teacher import MAX_REPLY_BYTES, HttpTeacher, Message, Reply
from tests.support.faults import raw_server, says, scripted_server

GOOD = "Think of repeated addition."
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"


async def ask(url, times=1, *, seconds=60, retry_for=0):
    async with aclosing(HttpTeacher(url, "sage", api_key=None, timeout=seconds, retry_for=retry_for)) as teacher:
        question = [Message(role="user", content="Q")]
        return [await teacher.reply(question, seed=7, max_tokens=100, temperature=0.7) for _ in range(times)][-1]


def ask_raw(*script, **options):
    async def run():
        async with raw_server(*script) as url:
            return await ask(url, **options)

    return asyncio.run(run())


def compressed(body):
    packed = gzip.compress(body, 1)
    return HEAD + b"content-encoding: gzip\r\ncontent-length: %d\r\n\r\n" % len(packed) + packed


@pytest.mark.parametrize(
    "script", [(b"",), (HEAD + b"\r\n", b" "), (HEAD + b"x-padding: ", b"a")], ids=["frozen", "body", "header"]
)
def test_the_deadline_is_on_the_whole_reply(script):
    with pytest.raises(ServiceError, match="in time"):
        ask_raw(*script, seconds=0.3)


def test_a_queue_does_not_wait_for_a_stalled_teacher_one_by_one(tmp_path):
    async def lookups(url):
        limits = {"teacher_timeout": 0.3, "teacher_retry_for": 0, "teacher_concurrency": 2}
        store, registry = f"sqlite:///{tmp_path}/hints.db", CollectorRegistry()
        settings = HintSettings(database_url=store, teacher_url=url, teacher_model="sage", **limits)
        async with aclosing(HintService(settings, settings.http_teacher(), registry)) as service:
            for calls in (2, 4):
                results = await service.lookup([HintQuery(question=f"Q{n}", answer="42") for n in range(20)])
                assert {(result.status, "in time" in result.reason) for result in results} == {("error", True)}
                assert registry.get_sample_value("hintrl_teacher_calls_total") == calls

    async def run():
        async with raw_server(HEAD + b"\r\n", b" ") as url:
            await lookups(url)

    asyncio.run(run())


def test_a_reply_without_end_is_refused_and_so_is_one_that_expands():
    for script in [(HEAD + b"\r\n", b" " * 2**20, 0), (compressed(b" " * (MAX_REPLY_BYTES + 1)),)]:
        with pytest.raises(ServiceError, match=f"over {MAX_REPLY_BYTES} bytes"):
            ask_raw(*script)
    assert ask_raw(compressed(json.dumps(says(GOOD)[1]).encode())).text == GOOD


def openai_error(message, parameter=None, code=None):
    return 400, {"error": {"message": message, "type": "invalid_request_error", "param": parameter, "code": code}}


def gpt5(body, _):
    if "max_tokens" in body:
        message = "Unsupported parameter: 'max_tokens' is not supported with this model. "
        return openai_error(message + "Use 'max_completion_tokens' instead.", "max_tokens", "unsupported_parameter")
    if body.get("temperature", 1) != 1:
        message = "Unsupported value: 'temperature' does not support 0.7 with this model."
        return openai_error(message, "temperature", "unsupported_value")
    return says(GOOD)


def gemini(body, _):
    message = 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
    return (400, [{"error": {"code": 400, "message": message}}]) if "seed" in body else says(GOOD)


def mistral(body, _):
    unknown = body.keys() & {"seed", "max_completion_tokens"}
    faults = [{"type": "extra_forbidden", "loc": ["body", name]} for name in unknown]
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "42"}]}, {"type": "text", "text": GOOD}]
    return (422, {"object": "error", "message": {"detail": faults}}) if faults else says(parts)


@pytest.mark.parametrize(
    ("server", "refusals", "parameters"),
    [
        (lambda *_: says(GOOD), 0, {"max_tokens": 100, "temperature": 0.7, "seed": 7}),
        (gpt5, 2, {"max_completion_tokens": 100, "seed": 7}),
        (gemini, 1, {"max_tokens": 100, "temperature": 0.7}),
        (mistral, 1, {"max_tokens": 100, "temperature": 0.7}),
    ],
)
def test_a_hosted_teacher_gets_the_parameters_that_it_takes_and_refuses_each_only_once(server, refusals, parameters):
    with scripted_server(server) as teacher:
        assert asyncio.run(ask(teacher.url, 3)) == Reply(GOOD, cut_off=False)
    assert len(teacher.bodies) == 3 + refusals
    assert teacher.bodies[-1] == {"model": "sage", "messages": [{"role": "user", "content": "Q"}], **parameters}


def test_an_error_that_only_mentions_parameters_changes_none():
    async def twice(url):
        async with aclosing(HttpTeacher(url, "sage", api_key=None, timeout=60, retry_for=0)) as teacher:
            with pytest.raises(ServiceError, match="too long"):
                await teacher.reply([], seed=1, max_tokens=9, temperature=0.5)
            await teacher.reply([], seed=1, max_tokens=5, temperature=0.5)

    def answer(body, _):
        return says(GOOD) if body.get("max_tokens") == 5 else openai_error(f"too long: {body}")

    with scripted_server(answer) as teacher:
        asyncio.run(twice(teacher.url))
    assert teacher.bodies[-1] == {"model": "sage", "messages": [], "max_tokens": 5, "temperature": 0.5, "seed": 1}


def test_the_query_of_azures_url_stays_a_query():
    async def request_line():
        line = asyncio.get_running_loop().create_future()

        async def handle(reader, writer):
            line.set_result(await reader.readline())
            writer.close()

        async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
            with suppress(ServiceError):
                await ask(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/gpt/chat/completions?api-version=1")
        return await line

    assert asyncio.run(request_line()).startswith(b"POST /gpt/chat/completions?api-version=1 ")


@pytest.mark.parametrize(
    "only_thinking",
    [
        says("", "length"),
        (200, {"choices": [{"finish_reason": "length"}]}),
        openai_error("Could not finish the message because max_tokens or model output limit was reached."),
    ],
)
@pytest.mark.parametrize(
    ("given", "limits", "status"),
    [({}, [2048, 16384], "generated"), ({"teacher_max_tokens": 2048}, [2048] * 3, "rejected")],
)
def test_thinking_that_uses_every_token_gets_more_unless_the_limit_was_set(
    tmp_path, only_thinking, given, limits, status
):
    async def lookup(url):
        store = f"sqlite:///{tmp_path}/hints.db"
        settings = HintSettings(database_url=store, teacher_url=url, teacher_model="sage", **given)
        async with aclosing(HintService(settings, settings.http_teacher(), CollectorRegistry())) as service:
            return (await service.lookup([HintQuery(question="Q", answer="42")]))[0]

    with scripted_server(lambda body, _: says(GOOD) if body["max_tokens"] > 5000 else only_thinking) as teacher:
        result = asyncio.run(lookup(teacher.url))
    assert ([body["max_tokens"] for body in teacher.bodies], result.status) == (limits, status)
    assert status == "generated" or "HINTRL_TEACHER_MAX_TOKENS" in result.reason
