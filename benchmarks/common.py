"""What the benchmarks share."""

import io
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
_PACKAGES = ("clients", "services", "trainer")


def public_data() -> Path:
    """The public data sets, which are not part of the repository. docs/contributing.md lists them."""
    folder = Path(os.environ.get("TEST_DATA", Path(__file__).parents[2] / "shared")) / "data"
    if not folder.is_dir():
        print(f"skipped: the public data sets are not in {folder.parent}; TEST_DATA names their folder")
        sys.exit(0)
    return folder


def machine() -> str:
    return f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"


def earlier_source(commit: str, folder: Path) -> Path:
    """Puts the packages of `commit` in `folder`."""
    packed = subprocess.check_output(["git", "-C", str(ROOT), "archive", commit, *_PACKAGES])
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")
    return folder


def python_path(source: Path) -> dict[str, str]:
    """The variable under which a new process imports the packages in `source`."""
    return {"PYTHONPATH": os.pathsep.join(str(source / package) for package in _PACKAGES)}


@contextmanager
def service(*arguments: str) -> Iterator[tuple[str, int]]:
    """A fresh one with its default settings: its URL and process id."""
    command = [sys.executable, "-m", "hintrl", "serve", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        relay = threading.Thread(target=shutil.copyfileobj, args=[process.stderr, sys.stderr], daemon=True)
        try:
            for line in process.stderr or ():
                if announced := re.search(r"is at (http://[\d.:]+)", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                sys.exit("the service did not start")
            relay.start()
            yield announced[1], process.pid
        finally:
            process.terminate()
            if relay.is_alive():
                relay.join(30)  # or the pipe would be closed under it
