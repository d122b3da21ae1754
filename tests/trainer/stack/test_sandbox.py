"""The services that hintrl starts itself run code, and the doctor checks that they can."""

import asyncio

import pytest

from hintrl.cli.doctor.diagnosis import ABSENT, FAILED, OK, sandbox_check
from hintrl.stack.child_process import open_service
from hintrl.stack.services import local_rewards
from hintrl_client import InputError, RewardClient, RewardItem
from hintrl_services.reward.code import sandbox
from tests.support.grading import boxed
from tests.support.processes import refusal, succeeded
from tests.support.programs import program
from tests.support.runs import Project, select, write_jsonl
from tests.support.servers import find_program

ITEM = program("def f(): return 1", "assert f() == 1")


def grade_in_process(item):
    async def grade():
        async with local_rewards() as rewards:
            return (await rewards.grade([RewardItem(**item)]))[0].status

    return asyncio.run(grade())


def test_embedded_and_local_services_run_code():
    find_program("bwrap")
    assert grade_in_process(ITEM) == "correct"
    with open_service("reward", None, {}) as address, RewardClient(address.url, api_key=address.api_key) as client:
        assert client.grade([ITEM])[0].status == "correct"
    assert sandbox_check().state == OK


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [("HINTRL_SANDBOX", "off", "HINTRL_SANDBOX=bubblewrap"), ("PATH", "", "apt install bubblewrap")],
)
def test_without_a_sandbox_only_code_is_refused(monkeypatch, variable, value, advice):
    monkeypatch.setenv(variable, value)
    assert grade_in_process(boxed("1", "1")) == "correct"
    with pytest.raises(InputError, match=advice):
        grade_in_process(ITEM)
    assert sandbox_check().state == ABSENT
    assert advice in sandbox_check().detail


def test_the_doctor_fails_a_sandbox_that_does_not_confine(monkeypatch):
    find_program("bwrap")
    filters = sandbox.seccomp_filters()
    allow_all = "060000000000ff7f"
    monkeypatch.setattr(sandbox, "seccomp_filters", lambda: filters | {"allowlist": allow_all})
    check = sandbox_check()
    assert (check.state, check.detail) == (FAILED, "Test 2 of 4 failed: assert not may('start a process')")


@pytest.mark.parametrize(("asked_for", "state"), [("", ABSENT), ("bubblewrap", FAILED)])
def test_a_forbidden_bubblewrap_fails_the_doctor_only_if_it_was_asked_for(monkeypatch, tmp_path, asked_for, state):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("HINTRL_SANDBOX", asked_for)
    check = sandbox_check()
    assert check.state == state
    assert "bwrap: No permissions" in check.detail


def test_a_run_grades_code_in_its_own_sandbox_and_is_refused_where_that_is_forbidden(tmp_path, guesser, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path, guesser)
    rows = [{"question": f"Write f{n}.", "tests": [f"assert f{n}()"]} for n in range(2)]
    write_jsonl(tmp_path / "problems.jsonl", [*rows, {"question": "Write g.", "tests": ["import numpy\nassert g()"]}])
    settings = ["method=grpo", "steps=1", "rollout.prompts=2"]
    with monkeypatch.context() as forbidding:
        (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
        (tmp_path / "bwrap").chmod(0o755)
        forbidding.setenv("PATH", str(tmp_path), prepend=":")
        message = refusal(project.train(*settings))
    assert "row 1 is of the kind code, which cannot be graded" in message
    assert "No permissions to create new namespace" in message

    assert "1 problems are left out" in succeeded(project.train(*settings)).stderr
    stored = select("out", "SELECT DISTINCT status, feedback FROM rollouts")
    assert stored == [("no_answer", "The response has no fenced block of code.")]
