"""The compose file as Compose resolves it, and our services started from it without Docker."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.support.processes import HINTRL, free_port
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]


def resolved(*files, **variables):
    program = os.environ.get("DOCKER_COMPOSE") or shutil.which("docker-compose")
    command = [program] if program else ["docker", "compose"]
    if not shutil.which(command[0]) or subprocess.run([*command, "version"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "Docker Compose is not installed; DOCKER_COMPOSE can name it"
        )
    command += ["--env-file", os.devnull, "--profile", "trainer"]
    command += [f"--file={name}" for name in ("docker-compose.yml", *files)]
    result = subprocess.run(
        [*command, "config", "--format=json"], cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@contextmanager
def running(folder, model, postgres_url, redis_url, vllm_url, prelude=""):
    """Gives the trainer's arguments. Only addresses and volumes are replaced, by loopback ports and folders.

    `prelude` is Python that the inference service runs first, to script a fault.
    """
    services = resolved(HINTRL_MODEL=str(model))
    ports = {str(port): free_port() for port in range(8101, 8105)}
    places = {
        "postgresql://hintrl:hintrl@postgres:5432/hintrl": postgres_url,
        "redis://redis:6379": redis_url,
        "http://vllm:8000": vllm_url,
        "0.0.0.0": "127.0.0.1",
        **{f"//{name}:": "//127.0.0.1:" for name in ("reward", "hints", "inference")},
    }

    def local(text):
        text = re.sub(r"(^|=)/(weights|shared)$", rf"\1{folder}/\2", text)
        text = re.sub(r"\b810[1-4]\b", lambda match: str(ports[match[0]]), text)
        return re.sub("|".join(map(re.escape, places)), lambda match: places[match[0]], text)

    (folder / "shared").mkdir()
    with ExitStack() as stack:
        started = []
        for name in ("reward", "hints", "inference", "dashboard"):
            variables = {key: local(value) for key, value in services[name]["environment"].items()}
            faulty = [HINTRL[0], "-c", f"{prelude}\nfrom hintrl.cli import main; main()"]
            program = faulty if prelude and name == "inference" else HINTRL
            command, log = [*program, *map(local, services[name]["command"])], folder / f"{name}.log"
            with log.open("w") as stderr:
                process = subprocess.Popen(command, env=os.environ | variables, stderr=stderr)
            stack.callback(lambda log=log: sys.stderr.write(log.read_text()))
            stack.callback(process.wait)
            stack.callback(process.terminate)
            started.append((process, log, local(services[name]["healthcheck"]["test"][-1])))
        for process, log, probe in started:
            check = [HINTRL[0], "-c", probe]
            wait_for(lambda p=process, c=check: p.poll() or not subprocess.run(c, capture_output=True).returncode, 600)
            assert process.poll() is None, f"{log.stem} exited: {log.read_text()}"
        yield [local(argument) for argument in services["trainer"]["entrypoint"][1:]]
