"""Runs the `hintrl` command in a real process that is forked from one with the libraries already imported.

Importing torch, transformers and DeepSpeed takes ten times as long as a run on a tiny model.
"""

import gc
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path

from tests.support.waiting import wait_for

PRELOADED = ["deepspeed", "peft", "transformers.models.llama.modeling_llama", "hintrl.training.run", "hintrl.cli"]
PRELOADED += ["hintrl.reports.verify", "hintrl.dashboard.app", "alembic.ddl", "psycopg"]
PRELOADED += [f"hintrl_services.{name}.app" for name in ("reward", "hints", "inference")]
PRELOADED += ["anyio._backends._asyncio", "httpcore", "hintrl.training.launch", "hintrl.cli.summary", "rich.table"]


class Forked:
    def __init__(self, arguments, prelude, variables):
        self._folder = tempfile.TemporaryDirectory()
        self._path = Path(self._folder.name)
        for name in ("stdout", "stderr"):
            (self._path / name).touch()
        environment = os.environ | {f"HINTRL_{name.upper()}": str(value) for name, value in variables.items()}
        order = [self._folder.name, list(map(str, arguments)), prelude, environment, str(Path.cwd())]
        print(json.dumps(order), file=_parent().stdin, flush=True)
        self.pid = int(wait_for(lambda: self._read("pid")))

    def _read(self, name):
        return (self._path / name).read_text() if (self._path / name).exists() else ""

    @property
    def stderr(self):
        return self._read("stderr")

    def await_text(self, text, seconds=120):
        wait_for(lambda: text in self.stderr or self._read("status"), seconds)
        assert text in self.stderr, self.stderr

    def await_url(self, seconds=120):
        self.await_text("its routes are at", seconds)
        return re.search(r"is at (http://[\d.:]+);", self.stderr)[1]

    def send_signal(self, number):
        if not self._read("status"):
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
        wait_for(lambda: self._read("status"))

    def result(self, seconds=200):
        try:
            status = int(wait_for(lambda: self._read("status"), seconds))
        except BaseException:
            self.kill()
            print(self.stderr)
            raise
        return subprocess.CompletedProcess("hintrl", status, self._read("stdout"), self.stderr)


def start_hintrl(*arguments, prelude="", **variables):
    """`prelude` is Python that runs first, to script a fault."""
    return Forked(arguments, prelude, variables)


@cache
def _parent():
    root = Path(__file__).parents[2]
    return subprocess.Popen([sys.executable, "-m", __name__], stdin=subprocess.PIPE, text=True, cwd=root)


def _run(folder, arguments, prelude, variables, directory):
    """The first fork only waits for the second, and notes its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        Path(folder, "pid").write_text(str(pid))
        Path(folder, "status").write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        os._exit(0)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_APPEND), number)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(directory)
    sys.argv = ["hintrl", *arguments]
    exec(prelude, {})
    from hintrl.cli import main

    main()


if __name__ == "__main__":
    os.environ["DS_ACCELERATOR"] = "cpu"
    with redirect_stdout(sys.stderr):
        for module in PRELOADED:
            __import__(module)
        # These two fill caches, in a third of a tiny run's time.
        sys.modules["transformers.conversion_mapping"].get_checkpoint_conversion_mapping("llama")
        sys.modules["deepspeed"].ops.__compatible_ops__  # noqa: B018
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if not os.fork():
            _run(*json.loads(line))
