"""The command that starts a sandbox: new namespaces, and a file system that holds only Python."""

import re
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

_ISOLATION = "--unshare-all --unshare-user --cap-drop ALL --as-pid-1 --new-session --die-with-parent".split()
_IDENTITY = "--uid 65534 --gid 65534 --hostname sandbox".split()

_ENVIRONMENT = {
    "PYTHONHOME": "/python",
    "PYTHONPATH": "/python/harness",
    "PYTHONHASHSEED": "0",  # so that a set's order, and with it a verdict, is the same every time
    "PYTHONUTF8": "1",
    "PYTHONCOERCECLOCALE": "0",
    "LD_LIBRARY_PATH": "/python/libraries",
    "MALLOC_ARENA_MAX": "1",  # each further arena reserves 64 MB of the address space
}


def _shared_libraries(binaries: list[Path]) -> dict[str, str]:
    """Returns the file of each library that the binaries load, by its place in the sandbox."""
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    named = dict(re.findall(r"^\t(\S+) => (/.*) \(0x", listing, re.MULTILINE))
    if "libc.so.6" in named:  # it opens this one when a thread is cancelled
        named.setdefault("libgcc_s.so.1", str(Path(named["libc.so.6"]).with_name("libgcc_s.so.1")))
    loaders = {path: path for path in re.findall(r"^\t(/\S+) \(0x", listing, re.MULTILINE)}
    return loaders | {str(Path("/python/libraries", name)): path for name, path in named.items()}


@cache
def _python_mounts() -> list[str]:
    executable = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    stdlib = Path(sysconfig.get_path("stdlib"))
    inner_stdlib = f"/python/{sys.platlibdir}/{stdlib.name}"
    mounts = ["--ro-bind", str(executable), "/python/bin/python", "--ro-bind", str(stdlib), inner_stdlib]
    mounts += ["--ro-bind", str(Path(__file__).with_name("inside")), "/python/harness/inside"]
    for place, path in _shared_libraries([executable, *stdlib.glob("lib-dynload/*.so")]).items():
        mounts += ["--ro-bind-try", path, place]
    for packages in stdlib.glob("*-packages"):
        mounts += ["--tmpfs", f"{inner_stdlib}/{packages.name}", "--remount-ro", f"{inner_stdlib}/{packages.name}"]
    return mounts


def sandbox_command(scratch_bytes: int) -> list[str]:
    """There is no /proc, and no /dev/shm: /tmp is the only place that can be written to."""
    return [
        shutil.which("bwrap") or "bwrap",
        *_ISOLATION,
        *_IDENTITY,
        *(word for name, value in _ENVIRONMENT.items() for word in ("--setenv", name, value)),
        *_python_mounts(),
        *("--dev-bind", "/dev/null", "/dev/null"),
        *("--size", str(scratch_bytes), "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *("--remount-ro", "/"),
        *("/python/bin/python", "-S", "-P", "-B", "-m", "inside.supervisor"),
    ]
