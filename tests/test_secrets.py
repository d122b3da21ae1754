"""One secret is planted in every place that takes one, and looked for in all that comes out."""

import json
import logging
import subprocess
import traceback

import httpx
import pytest

import hintrl as api
from hintrl.audit.query import locate, locate_or_create, query
from hintrl.cli.doctor.diagnosis import diagnose
from hintrl_client import HintrlError, RewardClient
from hintrl_services.hints.settings import HintSettings
from hintrl_services.inference.settings import InferenceSettings
from tests.support.faults import scripted_server
from tests.support.processes import dead_url, hintrl, refusal, serve, succeeded
from tests.support.runs import Project
from tests.support.secrets import KEY, leaked, mistyped_urls
from tests.support.servers import find_program


def printed(result):
    assert "Traceback" not in result.stderr
    return result.stdout + result.stderr


def failure(call, *arguments, **options):
    """The error as a notebook prints it, with its causes."""
    with pytest.raises(HintrlError) as caught:
        call(*arguments, **options)
    return "".join(traceback.format_exception(caught.value))


@pytest.fixture
def quoting():
    """A server that refuses every request and quotes its key."""

    def answer(_, number):
        given = server.headers[number].get("authorization", "")
        return 401, {"error": {"code": given, "message": f"Incorrect API key: {given}, or {KEY[:9]}****{KEY[-4:]}"}}

    with scripted_server(answer) as server:
        yield server


def test_a_run_with_a_secret_everywhere_stores_and_prints_none(tmp_path, guesser, postgres_url, redis_server, quoting):
    redis_server.client.config_set("requirepass", KEY)
    database = postgres_url.replace("sesame", KEY)
    variables = {"api_key": f"{KEY}\r", "database_url": database, "teacher_model": "sage"}
    variables |= {"redis_url": redis_server.url.replace("//", f"//:{KEY}@")}
    variables |= {"teacher_url": f"{quoting.url}/v1?key={KEY}", "teacher_api_key": f"{KEY} "}
    project = Project(tmp_path, guesser, prompts=9)
    settings = ["steps=1", f"audit.url={database}", f"vllm.args=['--api-key', '{KEY}']"]
    settings += [f"vllm.command=env HF_TOKEN={KEY} vllm serve"]
    with serve("hints", **variables) as hints, serve("dashboard", **variables) as dashboard:
        settings += [f"services.hints_url={hints.url}"]
        outputs = [printed(succeeded(project.train(*settings, **variables)))]
        outputs += [printed(hintrl("doctor", *project.arguments(*settings)[1:], **variables))]
        outputs += [printed(succeeded(hintrl("runs", "show", "--db", database)))]
        with httpx.Client(headers={"authorization": f"Bearer {KEY}"}, timeout=60) as http:
            lookup = http.post(f"{hints.url}/v1/hints/lookup", json={"items": [{"question": "Q", "answer": "1"}]})
            assert "401" in lookup.text
            assert "Incorrect API key" in lookup.text
            ((run,),) = query(locate(database), "SELECT key FROM runs").rows
            pages = [f"{dashboard.url}/", f"{dashboard.url}/runs/{run}", f"{hints.url}/metrics"]
            outputs += [lookup.text, *(http.get(page).raise_for_status().text for page in pages)]
            outputs += [http.get(f"{hints.url}/v1/hints", headers={"authorization": f"Bearer {KEY}!"}).text]
    outputs += [hints.process.stderr, dashboard.process.stderr]
    outputs += [subprocess.check_output([find_program("pg_dump"), database], text=True)]
    outputs += [file.read_bytes().decode("latin-1") for file in project.output.rglob("*") if file.is_file()]
    assert quoting.headers[-1]["authorization"] == f"Bearer {KEY}"
    assert json.loads((project.output / "run.json").read_text())["settings"]["vllm"]["args"] == ["--api-key", "***"]
    assert [text[:2000] for text in outputs if leaked(text)] == []


def test_no_mistyped_url_is_quoted_or_becomes_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hintrl.cli.doctor.diagnosis._software", list)
    with dead_url() as dead:
        port = httpx.URL(dead).port
        for database, cache in zip(mistyped_urls("postgresql", port), mistyped_urls("redis", port), strict=True):
            assert not leaked(failure(lambda url: query(locate_or_create(url), "SELECT 1"), database)), database
            monkeypatch.setenv("HINTRL_DATABASE_URL", database)
            monkeypatch.setenv("HINTRL_REDIS_URL", cache)
            checks = list(diagnose(None))
            assert [check.name for check in checks if check.state == "FAILED"] == ["Redis", "hint store"]
            assert not leaked(f"{checks} {HintSettings()!r}"), cache
    assert list(tmp_path.iterdir()) == []


def test_a_user_that_has_swallowed_the_password_is_not_quoted_by_the_server(postgres_url):
    message = failure(query, locate(postgres_url.replace(":sesame", KEY)), "SELECT 1")
    assert 'role "***" does not exist' in message
    assert not leaked(message)


def test_a_key_that_cannot_be_sent_is_one_message_without_it(tmp_path, guesser):
    with dead_url() as url:
        project = Project(tmp_path, guesser).use(reward_url=url)
        for result in [
            project.train(api_key=f"{KEY}é"),
            hintrl("serve", "reward", "--port", 0, api_key=f"{KEY}\n{KEY}"),
            hintrl("serve", "hints", "--port", 0, teacher_url=url, teacher_model="m", teacher_api_key=f"“{KEY}”"),
            hintrl("serve", "inference", "--port", 0, "--vllm-url", url, vllm_api_key=f"{KEY}\u200b"),
        ]:
            assert "API_KEY" in refusal(result)
            assert not leaked(printed(result))


def test_vllm_does_not_pass_its_key_on(guesser, quoting):
    refused = hintrl("serve", "inference", "--port", 0, "--vllm-url", quoting.url, vllm_api_key=f"{KEY}\r\n")
    assert "401" in refusal(refused, 1)
    variables = {"model": guesser, "vllm_replicas": "cpu", "vllm_args": f"--api-key={KEY}"}
    stopped = hintrl("serve", "inference", "--port", 0, vllm_command="""sh -c 'echo "error: $*"'""", **variables)
    assert "--api-key=***" in refusal(stopped, 1)
    assert not leaked(printed(refused) + printed(stopped))


def test_a_secret_in_the_wrong_place_is_not_quoted(tmp_path, guesser):
    url, project = f"postgresql://me:{KEY}@127.0.0.1:1/audit", Project(tmp_path, guesser)
    for result in [hintrl("sql", url, "SELECT 1", "--db", tmp_path), hintrl("runs", "show", url, "--db", tmp_path)]:
        assert result.returncode == 2
        assert not leaked(printed(result))
    for override in (f"audit.url {url}", f"audit={url}", f"audit.ulr={url}", f"vllm.args=--api-key {KEY}"):
        assert not leaked(failure(api.load_config, project.config, [override])), override
    assert not leaked(failure(api.load_config, project.config, [f"services.reward_url=http:/me:{KEY}@host"]))


def test_python_shows_no_secret_in_a_traceback_a_repr_or_a_log(tmp_path, guesser, quoting, caplog):
    caplog.set_level(logging.DEBUG)
    config = api.load_config(Project(tmp_path, guesser).config, [f"audit.url=postgresql://me:{KEY}@127.0.0.1/a"])
    shown = [repr(config), repr(InferenceSettings(model="m", api_key=KEY, vllm_api_key=KEY, vllm_args=KEY))]
    shown += [failure(HintSettings.from_environment, teacher_url=quoting.url, teacher_api_key=KEY)]
    shown += [failure(HintSettings(teacher_url=KEY, teacher_model="sage").http_teacher)]
    shown += [failure(RewardClient(quoting.url, api_key=KEY).check)]
    shown += [failure(RewardClient(quoting.url.replace("//", f"//me:{KEY}@")).check)]
    assert not leaked(f"{shown} {caplog.text}")
