"""Runs on the whole stack, while its parts restart, stay away or fill up."""

import os
import re
import resource
import signal
from contextlib import ExitStack

import psutil
import pytest

from tests.support.processes import free_port, refusal, serve, succeeded
from tests.support.runs import Project, select, weights
from tests.support.waiting import wait_for

STEPS = "SELECT step FROM metrics WHERE name = 'reward' ORDER BY 1"
NO_FAILURE_AS_ZERO = "SELECT count(*) FROM rollouts WHERE status IN ('error', 'timeout', 'bad_gold')"


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    return Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)


def latest(run):
    return max(map(int, re.findall(r"step (\d+)/", run.stderr)), default=0)


def stopped_after(result, cause):
    message = refusal(result, 1)
    assert cause in message
    return int(re.search(r"--resume continues after step (\d+)\.$", message)[1])


def resumes_whole(project, step, *settings, db=None):
    succeeded(project.train(*settings, f"steps={step + 2}", flags=["--resume"]))
    assert select(db or project.output, STEPS) == [(number,) for number in range(1, step + 3)]
    assert select(db or project.output, NO_FAILURE_AS_ZERO) == [(0,)]
    assert weights(project.output / "model").isfinite().all()


def test_restarts_of_each_service_redis_and_postgresql_cost_only_time(
    tmp_path, guesser, redis_server, postgres, postgres_url
):
    ports = {name: free_port() for name in ("reward", "hints", "inference")}
    shared = {"redis_url": redis_server.url, "database_url": postgres_url, "model": guesser}
    with ExitStack() as stack:

        def start(name):
            return stack.enter_context(serve(name, port=ports[name], **shared))

        services = {name: start(name) for name in ports}
        project = Project(tmp_path, guesser).use(**{f"{name}_url": served.url for name, served in services.items()})
        run = project.start("steps=100000", f"audit.url={postgres_url}")
        restarts = [(services[name].process.kill, lambda name=name: start(name)) for name in ports]
        for stop, restart in [*restarts, (redis_server.kill, redis_server.start), (postgres.stop, postgres.start)]:
            run.await_text(f"step {latest(run) + 2}/")
            stop()
            restart()
        run.await_text(f"step {latest(run) + 2}/")
        os.kill(run.pid, signal.SIGTERM)
        result = run.result()

    assert result.returncode == 75, result.stderr
    assert select(postgres_url, STEPS) == [(step,) for step in range(1, latest(run) + 1)]
    assert select(postgres_url, NO_FAILURE_AS_ZERO) == [(0,)]
    assert select(postgres_url, "SELECT max(value) < 1e-4 FROM metrics WHERE name = 'logprob_gap_max'") == [(True,)]


def test_an_outage_past_the_deadline_stops_with_a_checkpoint_and_is_no_reward_of_zero(project):
    with serve("reward") as reward:
        run = project.start("steps=100000", f"services.reward_url={reward.url}", "services.retry_for=0.5")
        run.await_text("step 2/")
        reward.process.kill()
        step = stopped_after(run.result(), "cannot reach the reward service")
    assert select(project.output, "SELECT status FROM runs") == [("failed",)]
    assert step == latest(run)
    resumes_whole(project, step)


def test_a_step_that_the_database_missed_waits_in_the_checkpoint(project, postgres, postgres_url):
    audit = f"audit.url={postgres_url}"
    run = project.start("steps=100000", audit, "services.retry_for=0.5")
    run.await_text("step 2/")
    postgres.stop()
    try:
        step = stopped_after(run.result(), "cannot use the database")
    finally:
        postgres.start()
    assert step == latest(run) + 1
    resumes_whole(project, step, audit, db=postgres_url)


def test_a_full_disk_leaves_the_last_whole_checkpoint(project, postgres_url):
    settings = [f"audit.url={postgres_url}", "checkpoint.every=1", "checkpoint.keep=1"]
    run = project.start("steps=100000", *settings)
    run.await_text("step 3/")
    psutil.Process(run.pid).rlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))  # less than the weights
    step = stopped_after(run.result(), "File too large")
    assert [path.name for path in (project.output / "checkpoints").iterdir()] == [f"step-{step:06}"]
    resumes_whole(project, step, *settings, db=postgres_url)


def test_the_time_limit_hides_no_failure_to_save(project):
    full = """
from hintrl.training import checkpoints
def fail(*_): raise OSError(28, "No space left on device")
checkpoints.write_state = fail
"""
    run = project.start("steps=5", "checkpoint.every=1", "checkpoint.time_limit=1e-9", prelude=full)
    assert "No space left on device" in refusal(run.result(), 1)


def test_a_gradient_that_is_not_finite_leaves_a_checkpoint_of_the_step_before(project):
    poison = """
from hintrl.objectives.objective import LOSSES
sound, calls = LOSSES["ppo"], iter([1, 1])
LOSSES["ppo"] = lambda *arguments: sound(*arguments) * next(calls, float("nan"))
"""
    assert stopped_after(project.start("steps=5", prelude=poison).result(), "not finite") == 2
    resumes_whole(project, 2, "optimizer.lr=1e-4")


def test_weights_that_have_diverged_are_not_saved(project):
    assert "--resume starts again" in refusal(project.train("optimizer.lr=1e30"), 1)
    resumes_whole(project, 0)


@pytest.mark.slow
def test_a_rank_that_dies_ends_the_run_with_a_message(project):
    pair = project.launch("torchrun", "steps=100000")
    while "step 2/" not in (line := pair.stdout.readline()):
        assert line
    launcher = psutil.Process(pair.pid)
    first, second = sorted(launcher.children(), key=lambda rank: rank.environ()["RANK"])
    launcher.suspend()  # or it would end rank 0 before that has noticed
    second.kill()
    wait_for(lambda: first.status() == psutil.STATUS_ZOMBIE, 60)
    launcher.resume()
    assert "error: rank 0 stops, because another rank has gone" in pair.communicate()[0]
