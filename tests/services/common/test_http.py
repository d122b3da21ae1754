"""What every service promises: the key, the limits, its errors, its metrics and a clean stop."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
import pytest

from hintrl_client.wire import MAX_BATCH_ITEMS, MAX_BODY_BYTES
from tests.support.grading import boxed, hanging, statuses
from tests.support.processes import alive, hintrl, metric, refusal, serve
from tests.support.waiting import wait_for

KEY = {"authorization": "Bearer sesame", "content-type": "application/json"}
ROUTES = {"reward": ("/v1/rewards", boxed("1", "1")), "hints": ("/v1/hints/lookup", {"question": "Q", "answer": "1"})}


@pytest.fixture(scope="module", params=ROUTES)
def service(request, tmp_path_factory):
    store = f"sqlite:///{tmp_path_factory.mktemp('store')}/hints.db"
    with serve(request.param, api_key="sesame", max_requests=4, database_url=store) as served:
        served.route, served.item = ROUTES[request.param]
        served.http = httpx.Client(base_url=served.url, headers=KEY, timeout=60)
        yield served


def failure(reply):
    assert set(reply.json()["error"]) == {"code", "message"}
    return reply.status_code, reply.json()["error"]["code"]


def test_only_the_probes_need_no_key(service):
    assert [httpx.get(service.url + path, timeout=60).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    for path in ("/metrics", "/docs", "/openapi.json", service.route, "/nowhere"):
        for header in ({}, {"authorization": "Bearer sesam"}, {"authorization": b"Bearer \xe9"}):
            assert failure(httpx.get(service.url + path, headers=header)) == (401, "unauthorized")
    assert service.http.get("/docs").status_code == 200
    assert service.http.post(service.route, json={"items": [service.item]}).status_code == 200


def test_a_body_over_the_limit_is_413_whether_or_not_it_declares_its_length(service):
    chunks = [b" " * 2**20] * (MAX_BODY_BYTES // 2**20 + 1)
    for content in (b"".join(chunks), iter(chunks)):
        assert failure(service.http.post(service.route, content=content)) == (413, "body_too_large")


def test_a_malformed_request_is_422_and_says_where(service):
    for body, cause in [
        ({"json": {"items": [service.item] * (MAX_BATCH_ITEMS + 1)}}, "at most 4096"),
        ({"json": {"items": [service.item, {"answer": "1"}]}}, "items.1."),
        ({"json": {"items": [], "extration": "boxed"}}, "extration"),
        ({"content": '{"items": [{"answer": "\\sqrt"}]}'}, "not JSON"),
        ({"content": "{}", "headers": {"content-type": "text/plain"}}, "Content-Type"),
    ]:
        reply = service.http.post(service.route, **body)
        assert failure(reply) == (422, "invalid_request")
        assert cause in reply.json()["error"]["message"]
    assert failure(service.http.get("/nowhere")) == (404, "not_found")


def test_too_many_requests_at_once_are_429_while_the_probes_still_answer(service):
    head = f"POST {service.route} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer sesame\r\nContent-Length: 9\r\n"

    def admitted():
        """A request whose body never comes. The service asks for the body only once it has let the request in."""
        connection = stalled.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), 60))
        connection.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        return connection.recv(1024).startswith(b"HTTP/1.1 100")

    with ExitStack() as stalled:
        for _ in range(4):
            wait_for(admitted)
        reply = service.http.post(service.route, json={"items": []})
        assert (failure(reply), reply.headers["retry-after"]) == ((429, "busy"), "1")
        assert service.http.get("/readyz").status_code == 200
    wait_for(lambda: service.http.post(service.route, json={"items": []}).is_success)


def test_requests_are_counted_by_route(service):
    service.http.post(service.route, json={"items": [service.item]})
    assert f'hintrl_requests_total{{route="{service.route}",status="200"}}' in service.http.get("/metrics").text


def test_schemathesis_finds_no_server_error_and_the_schemas_have_examples(service, tmp_path):
    schemas = service.http.get("/openapi.json").json()["components"]["schemas"]
    assert all(
        schemas[name]["properties"]["answer"]["examples"] for name in schemas.keys() & {"RewardItem", "HintQuery"}
    )
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--seed=1"]
    command += ["--header=Authorization: Bearer sesame", "--max-examples=40", "--phases=examples,coverage,fuzzing"]
    command += ["--checks=not_a_server_error,status_code_conformance,response_schema_conformance"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stdout[-3000:]
    assert "Traceback" not in service.process.stderr


def test_sigterm_finishes_the_requests_in_progress_and_leaves_no_worker():
    with serve("reward", reward_deadline=1) as served, ThreadPoolExecutor() as pool:
        reply = pool.submit(statuses, served.url, [hanging(), boxed("\\sqrt4", "2")])
        wait_for(lambda: metric(served.url, "hintrl_grader_queue"))
        children = psutil.Process(served.process.pid).children(recursive=True)
        served.process.send_signal(signal.SIGTERM)
        assert reply.result() == ["timeout", "correct"]
        assert served.process.result().returncode == 0
    wait_for(lambda: not alive(children))


def test_a_service_refuses_to_start_wrongly():
    assert "HINTRL_API_KEY" in refusal(hintrl("serve", "reward", "--host", "0.0.0.0"))
    assert "HINTRL_REWARD_DEADLINE" in refusal(hintrl("serve", "reward", "--port", 0, reward_deadline="soon"))
    assert "not a Redis URL" in refusal(hintrl("serve", "reward", "--port", 0, redis_url="localhost"))
    assert "HINTRL_TEACHER_MODEL" in refusal(hintrl("serve", "hints", "--port", 0, teacher_url="http://127.0.0.1:1"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refusal(hintrl("serve", "reward", "--port", taken.getsockname()[1]), 1)
