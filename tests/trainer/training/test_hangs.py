"""Runs whose peers are frozen with SIGSTOP."""

import re
import signal

import psutil
import pytest
import torch

from tests.support.freezing import frozen
from tests.support.processes import alive, refusal, serve, succeeded
from tests.support.runs import PROBLEMS, ROLLOUTS, Project, select, weights, write_jsonl

ENDLESS, IMPATIENT, PATIENT = "steps=100000", "services.retry_for=5", "services.retry_for=100000"
EARLY_WARNING = "from hintrl_client import watchdog; watchdog._MAX_WARNING_DELAY = 1"
METRICS = "SELECT step, name, value FROM metrics WHERE name NOT LIKE 'time%' ORDER BY 1, 2"


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    """Each step has the problem without a hint, and so asks the hint service."""
    return Project(tmp_path, guesser, prompts=9).use(reward_url=reward_url, hints_url=hints_url)


@pytest.fixture(autouse=True)
def _no_run_is_left(monkeypatch):
    started, start = [], Project.start
    monkeypatch.setattr(Project, "start", lambda *a, **options: started.append(start(*a, **options)) or started[-1])
    yield
    for run in started:
        run.kill()


def latest(run):
    return max(map(int, re.findall(r"step (\d+)/", run.stderr)), default=0)


def running(project, *settings, **variables):
    run = project.start(ENDLESS, *settings, flags=["--auto-resume"], prelude=EARLY_WARNING, **variables)
    run.await_text("/100000 ")
    return run


def saved_step(result):
    return int(re.search(r"--resume continues after step (\d+)\.\n$", result.stderr)[1])


def gives_up(run, pid, cause):
    """Returns the step of the checkpoint that the run leaves once the process is frozen."""
    with frozen(pid):
        result = run.result()
    assert cause in refusal(result, 1)
    assert re.search(r"warning: .*waiting up to 5 s", result.stderr)
    assert saved_step(result) >= latest(run)
    return saved_step(result)


def obeys_sigterm(run, pid):
    with frozen(pid):
        run.await_text("waiting up to 100000 s")
        run.send_signal(signal.SIGTERM)
        result = run.result()
    assert result.returncode == 75, result.stderr
    assert saved_step(result) >= latest(run)
    return saved_step(result)


def assert_ends_as_an_unbroken_run(project, step, *settings, db=None):
    whole = project.folder / "whole"
    succeeded(project.train(*settings, f"steps={step + 1}", flags=["--resume"]))
    succeeded(project.train(f"steps={step + 1}", f"output={whole}"))
    for query in (ROLLOUTS, METRICS):
        assert sorted(select(db or project.output, query), key=repr) == sorted(select(whole, query), key=repr)
    assert torch.equal(weights(project.output / "model"), weights(whole / "model"))


def test_a_frozen_audit_ends_at_the_deadline_or_on_sigterm_and_loses_nothing(project, postgres, postgres_url):
    audit = f"audit.url={postgres_url}"
    gives_up(running(project, audit, IMPATIENT), postgres.pid, "cannot use the database")
    step = obeys_sigterm(running(project, audit, PATIENT), postgres.pid)
    assert_ends_as_an_unbroken_run(project, step, audit, db=postgres_url)


def test_a_frozen_service_or_hint_store_ends_at_the_deadline_or_on_sigterm_and_loses_nothing(
    project, postgres, postgres_url
):
    with serve("reward") as reward, serve("hints", database_url=postgres_url) as hints:
        ours = [f"services.reward_url={reward.url}", f"services.hints_url={hints.url}"]
        gives_up(running(project, *ours, IMPATIENT), reward.process.pid, f"the reward service at {reward.url} hangs")
        obeys_sigterm(running(project, *ours, PATIENT), hints.process.pid)
        step = gives_up(running(project, *ours, IMPATIENT), postgres.pid, "cannot use the database")
    assert_ends_as_an_unbroken_run(project, step)


def test_a_run_outlasts_a_frozen_inference_service_until_the_deadline(project, guesser):
    with serve("inference", model=guesser) as inference:
        run = running(project, f"services.inference_url={inference.url}", "services.retry_for=10")
        with frozen(inference.process.pid):
            run.await_text("does not answer; waiting up to 10 s")
        run.await_text(f"step {latest(run) + 2}/")
        with frozen(inference.process.pid):
            result = run.result()
    assert f"the inference service at {inference.url} hangs" in refusal(result, 1)
    assert saved_step(result) == latest(run)


def test_embedded_services_go_on_without_a_frozen_redis_or_teacher_and_are_ended_when_frozen(
    tmp_path, guesser, redis_server
):
    project = Project(tmp_path, guesser, prompts=9)
    beyond_the_fast_path = {"question": "Beyond reach?", "answer": "\\int_0^1 77x dx"}
    write_jsonl(tmp_path / "problems.jsonl", [*PROBLEMS[:-1], beyond_the_fast_path])
    with serve("inference", model=guesser) as teacher, frozen(teacher.process.pid):
        variables = {"redis_url": redis_server.url, "teacher_url": teacher.url, "teacher_model": str(guesser)}
        run = project.start(ENDLESS, IMPATIENT, database_url=f"sqlite:///{tmp_path}/hints.db", **variables)
        run.await_text("gets no hint this time: the teacher")
        with frozen(redis_server.process.pid):
            run.await_text("service: going on without the cache until Redis answers")
            run.await_text(f"step {latest(run) + 1}/")
        children = psutil.Process(run.pid).children(recursive=True)
        reward = next(child for child in children if "reward" in child.cmdline())
        with frozen(reward.pid):
            result = run.result()
            assert not alive([reward])
    assert re.search("the reward service at .* hangs", refusal(result, 1))
    assert saved_step(result) == latest(run)
