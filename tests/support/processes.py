"""The `hintrl` command and its services, as real processes."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

HINTRL = [sys.executable, "-m", "hintrl"]


def environment(**variables):
    return os.environ | {f"HINTRL_{name.upper()}": str(value) for name, value in variables.items()}


def hintrl(*arguments, cwd=None, **variables):
    command = [*HINTRL, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(**variables), cwd=cwd, timeout=300)


def succeeded(result):
    assert result.returncode == 0, result.stderr
    return result


def refusal(result, status=2):
    """The one message of a command that failed as expected."""
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout == ""
    (message,) = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    return message


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def dead_url():
    """A port of ours on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@dataclass
class Served:
    url: str
    process: subprocess.Popen
    log: Path


@contextmanager
def serve(name, *arguments, port=0, patience=120, **variables):
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        command = [*HINTRL, "serve", name, "--port", str(port), *map(str, arguments)]
        process = subprocess.Popen(command, env=environment(**variables), stdout=file, stderr=file)

        def announced():
            assert process.poll() is None, log.read_text()
            return re.search(r"is at (http://[\d.:]+);", log.read_text())

        try:
            yield Served(wait_for(announced, patience)[1], process, log)
        finally:
            process.terminate()
            process.wait(60)


def metric(url, name, **labels):
    """The sum of a Prometheus metric's samples that have these labels."""
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", timeout=60).text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def alive(processes):
    def running(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, processes))
