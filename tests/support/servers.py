"""Real PostgreSQL and Redis servers on loopback."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
import redis

from tests.support.processes import free_port
from tests.support.waiting import wait_for


def find_program(name):
    """CI installs the servers, so there a missing one fails."""
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    if found := (str(debian[-1]) if debian else shutil.which(name)):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


@dataclass
class Postgres:
    url: str
    start: Callable
    stop: Callable
    folder: Path

    @property
    def pid(self):
        return int((self.folder / "data/postmaster.pid").read_text().split()[0])


@contextmanager
def postgres_server():
    initdb, pg_ctl, port = find_program("initdb"), find_program("pg_ctl"), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(*command):
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        run(initdb, "-D", "data", "-U", "hintrl", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k {folder} -c fsync=off"
        start = partial(run, pg_ctl, "-D", "data", "-o", options, "-l", "log", "-w", "start")
        stop = partial(run, pg_ctl, "-D", "data", "-m", "immediate", "stop")
        start()
        try:
            yield Postgres(f"postgresql://hintrl:sesame@127.0.0.1:{port}", start, stop, Path(folder))
        finally:
            stop()


class RedisServer:
    def __init__(self):
        self._program, self._port = find_program("redis-server"), free_port()
        self.url = f"redis://127.0.0.1:{self._port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        self.start()

    def start(self):
        command = [self._program, "--port", str(self._port), "--bind", "127.0.0.1", "--save", ""]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_for(self._answers)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()
