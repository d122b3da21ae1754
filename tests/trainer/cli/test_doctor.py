import json

from tests.support.processes import dead_url, hintrl, succeeded
from tests.support.runs import Project


def states(result):
    return {row["check"]: row["state"] for row in json.loads(result.stdout)}


def test_what_answers_is_ok(tmp_path, guesser, reward_url, postgres_url, redis_server):
    project = Project(tmp_path, guesser).use(reward_url=reward_url)
    result = hintrl(
        "doctor", project.config, f"--set=audit.url={postgres_url}", "--format=json", redis_url=redis_server.url
    )
    found = states(succeeded(result))
    assert {found[name] for name in ("device", "Redis", "reward", "audit", "model", "output", "model cache")} == {"ok"}
    assert (found["teacher"], "sesame" in result.stdout) == ("absent", False)


def test_every_failure_is_listed_and_the_status_is_one(tmp_path, guesser, reward_url):
    with dead_url() as dead:
        project = Project(tmp_path, guesser).use(reward_url=dead, hints_url=reward_url)
        options = [
            "--set=model.name=./nowhere",
            f"--set=audit.url={dead.replace('http', 'postgresql')}",
            f"--set=output={project.config}/under-a-file",
        ]
        variables = {"redis_url": dead.replace("http", "redis"), "teacher_url": dead, "teacher_model": "m"}
        result = hintrl("doctor", project.config, *options, "--format=json", **variables)
    failed = {name for name, state in states(result).items() if state == "FAILED"}
    assert (result.returncode, failed) == (1, {"Redis", "teacher", "output", "reward", "hints", "audit"})
