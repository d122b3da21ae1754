"""A service without a key answers only under the names that it knows."""

import httpx
import pytest

from tests.support.processes import hintrl, refusal, serve


def status(url, path="/metrics", **headers):
    return httpx.get(url + path, headers=headers, timeout=60).status_code


@pytest.fixture(params=["reward", "hints", "inference", "dashboard"])
def url(request, tmp_path):
    if request.param in ("reward", "hints"):
        yield request.getfixturevalue(f"{request.param}_url")
        return
    flags = ["--db", tmp_path] if request.param == "dashboard" else ["--model", request.getfixturevalue("guesser")]
    with serve(request.param, *flags) as served:
        yield served.url


def test_a_foreign_host_or_origin_is_refused_on_every_route(url):
    for host in ("localhost", "LOCALHOST.:8101", "127.0.0.2:1", "[::1]:8101"):
        assert status(url, host=host, origin=f"http://{host}") == 200
    for host in ("a.example", "localhost.a.example", "127.0.0.1.a.example", "localhost@a.example", "192.0.2.1", ""):
        assert status(url, host=host) == status(url, origin=f"https://{host}") == 403
    assert status(url, origin="null") == 403
    assert {status(url, path, host="a.example") for path in ("/", "/healthz", "/docs", "/static/page.js")} == {403}
    assert status(url, "/healthz", host="192.0.2.1:8101") == 200  # as a cluster checks its pods
    error = httpx.post(f"{url}/v1/any", headers={"origin": "http://a.example"}).json()["error"]
    assert (error["code"], "HINTRL_ALLOWED_HOSTS" in error["message"]) == ("forbidden", True)


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        (["--allowed-host", "https://Proxy.example:8443", "--allowed-host", "*.lab"], {}, [200, 200, 403]),
        (["--allow-no-key"], {"allowed_hosts": "proxy.example, "}, [200, 403, 403]),
        (["--allow-no-key"], {}, [200, 200, 200]),
        ([], {"api_key": "sesame\r"}, [200, 200, 200]),
    ],
)
def test_a_list_admits_a_proxy_and_a_key_or_the_flag_alone_admits_all(tmp_path, flags, variables, expected):
    with serve("dashboard", "--db", tmp_path, *flags, **variables) as served:
        key = {"authorization": "Bearer sesame"}
        hosts = ("proxy.example", "gpu.lab", "other.example")
        assert [status(served.url, host=host, origin=f"https://{host}", **key) for host in hosts] == expected
        assert status(served.url, **key) == 200


def test_a_list_with_something_else_than_a_host_is_refused():
    assert "ALLOWED_HOSTS: entry 2" in refusal(hintrl("serve", "reward", "--port", 0, allowed_hosts="a,b/path"))
