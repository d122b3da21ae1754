"""The program's process. Nothing here is trusted once the program has begun, and nothing here decides a verdict."""

import os
import random
import sys
import textwrap
from contextlib import suppress
from types import CodeType, MappingProxyType, ModuleType
from typing import Any

from .descriptions import PROGRAM_FILE, describe_error, remember_source
from .peer import Peer

REPORT = 3
"""The descriptor of a file for the service. A script writes its exception there, and the tests their progress."""


def _compile(source: str, filename: str = PROGRAM_FILE) -> CodeType:
    remember_source(filename, source)
    return compile(source, filename, "exec", dont_inherit=True)


def _compile_program(prelude: str, source: str) -> list[CodeType]:
    """Compiles the prelude and the response: each alone, or else the response as the rest of the prelude's function."""
    with suppress(SyntaxError):
        return [_compile(prelude, "<prelude>"), _compile(source)]
    if prelude:
        for body in (source, textwrap.indent(source, "    ")):
            with suppress(SyntaxError):
                return [_compile(f"{prelude.rstrip()}\n{body}")]
    return [_compile(prelude, "<prelude>"), _compile(textwrap.dedent(source))]


def _run(job: dict[str, Any], name: str) -> ModuleType:
    sys.modules[name] = module = ModuleType(name)
    random.seed(0)
    for code in _compile_program(job["prelude"], job["source"]):
        exec(code, vars(module))
    return module


def run_as_script(job: dict[str, Any]) -> None:
    """Runs the program as `__main__`. The interpreter then exits as usual: it joins threads and flushes files."""
    sys.excepthook = lambda kind, error, trace: os.write(REPORT, describe_error(error).encode(errors="replace"))
    _run(job, "__main__")


def serve_as_module(job: dict[str, Any]) -> None:
    """Shares one function with the tests, which imports the program and returns a handle on its names."""

    def load() -> object:
        return MappingProxyType(vars(_run(job, "program")))

    peer = Peer(lambda reason: os._exit(0), trusted=True)
    peer.references.share(load)
    peer.serve()
