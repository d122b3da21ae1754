"""The `hintrl` command and its services, as real processes."""

import signal
import socket
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forks import Forked, start_hintrl

HINTRL = [sys.executable, "-m", "hintrl"]


def hintrl(*arguments, **variables):
    return start_hintrl(*arguments, **variables).result()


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


_given_ports = set()


def free_port():
    """A port is given once, since the kernel may offer it again before its server has started."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            if (port := listener.getsockname()[1]) not in _given_ports:
                _given_ports.add(port)
                return port


def torchrun(*arguments):
    """The command for two ranks."""
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *options, *arguments]


@contextmanager
def dead_url():
    """A port of ours on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


@dataclass
class Served:
    url: str
    process: Forked


@contextmanager
def serve(name, *arguments, port=0, patience=120, **variables):
    process = start_hintrl("serve", name, "--port", port, *arguments, **variables)
    try:
        yield Served(process.await_url(patience), process)
    finally:
        process.send_signal(signal.SIGTERM)
        process.result(60)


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
