"""What the benchmarks share."""

import os
import platform
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def public_data() -> Path:
    """The public data sets, which are not part of the repository. docs/contributing.md lists them."""
    folder = Path(os.environ.get("TEST_DATA", Path(__file__).parents[2] / "shared")) / "data"
    if not folder.is_dir():
        print(f"skipped: the public data sets are not in {folder.parent}; TEST_DATA names their folder")
        sys.exit(0)
    return folder


def machine() -> str:
    return f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"


@contextmanager
def service(*arguments: str) -> Iterator[tuple[str, int]]:
    """A fresh one with its default settings: its URL and process id."""
    command = [sys.executable, "-m", "hintrl", "serve", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = process.stderr.readline() if process.stderr else ""
            if not (announced := re.search(r"http://[\d.:]+", line)):
                sys.exit(line)
            threading.Thread(target=shutil.copyfileobj, args=[process.stderr, sys.stderr], daemon=True).start()
            yield announced[0], process.pid
        finally:
            process.terminate()
