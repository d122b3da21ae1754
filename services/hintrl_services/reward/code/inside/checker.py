"""The tests' process. It runs the setup and the tests, takes the names that they lack from the program, and reports."""

import ast
import builtins
import importlib
import json
import os
import random
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from .descriptions import describe_error, describe_value, remember_source, shorten
from .handles import Handle
from .peer import GONE, Peer, program_description
from .program import REPORT
from .values import Decoder

PROGRAM_GONE_STATUS = 3
"""This process's exit status if the program has hung up. Only the service can tell why it did."""


class _Builtins(dict[str, Any]):
    """The last place in which Python looks for a name, so the program can supply only what nothing else does."""

    def __init__(self, look_up: Callable[[str], Any]) -> None:
        super().__init__(vars(builtins))
        self._look_up = look_up

    def __missing__(self, name: str) -> Any:
        value = self._look_up(name)
        if type(value) is Handle and value.handle_label == name:  # a function or a class; a variable may change
            self[name] = value
        return value


class _Checker:
    def __init__(self, job: dict[str, Any]) -> None:
        self._entry_point, self._imports = job["entry_point"], job["imports"]
        self._only_runs = job["only_runs"]
        self._sources = {f"<test {number}>": source for number, source in enumerate([job["setup"], *job["tests"]])}
        self._peer = Peer(self._give_up, trusted=False)
        self._number = 0
        self._used_program = False
        self._program_names: Any = None

    def run(self) -> NoReturn:
        sys.modules["__main__"] = main = ModuleType("__main__")
        vars(main)["__builtins__"] = fallback = _Builtins(self._look_up)
        random.seed(repr(self._sources))  # every program meets the same random inputs
        for number, (filename, source) in enumerate(self._sources.items()):
            self._number, self._peer.last_call = number, None
            self._report()
            remember_source(filename, source)
            try:
                if number == 0:
                    fallback.update({name: _imported(name, module) for name, module in self._imports.items()})
                    fallback.pop(self._entry_point, None)
                exec(compile(source, filename, "exec", dont_inherit=True), vars(main))
            except BaseException as error:  # noqa: BLE001 - a test fails by raising anything
                if not isinstance(error, SystemExit) or error.code:  # unittest.main() exits when all is well
                    self._fail(self._explain(error), "bad_gold" if self._is_fault_of_tests(error) else "incorrect")
            if number == 0:
                vars(main).pop(self._entry_point, None)
        if self._only_runs:
            self._load_program()
        if not self._used_program:
            self._finish("bad_gold", "The tests never use the program, so any program would pass.")
        self._finish("correct", None)

    def _load_program(self) -> None:
        self._used_program = True
        self._report()
        try:
            self._program_names = self._peer.references.resolve(["object", 0, "load"])()
        except Exception as error:  # noqa: BLE001 - the program's own
            self._finish("incorrect", f"The program failed before any test: {program_description(error)}")
        self._peer.last_call = None

    def _look_up(self, name: str) -> Any:
        if not self._used_program:
            self._load_program()
        try:
            return self._program_names[name]
        except Exception:  # noqa: BLE001 - it must not reach a test that expects an exception
            self._fail(f"The program does not define {name}.")

    def _is_fault_of_tests(self, error: BaseException) -> bool:
        lacks_module = isinstance(error, ModuleNotFoundError) and program_description(error) is None
        return lacks_module or not self._used_program

    def _explain(self, error: BaseException) -> str:
        """Returns the statement that failed, and the exception or else the program's last result."""
        frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        places = [(self._sources[filename], line) for filename, line in frames if filename in self._sources]
        lines = [_statement(*places[-1])] if places else []
        if description := program_description(error):
            return "\n".join([*lines, f"The program raised {description}"])
        call = self._peer.last_call
        if type(error) is not AssertionError or error.args:
            lines.append(describe_error(error))
        if call:
            function, arguments, keywords = Decoder(self._peer.references.recall).decode_all(call.operands)
            shown = [*map(describe_value, arguments), *(f"{key}={describe_value(value)}" for key, value in keywords)]
            result = describe_value(call.result)
            lines.append(f"{describe_value(function)}({shorten(', '.join(shown))}) returned {result}")
            if isinstance(call.result, Handle):
                lines.append("That is not a plain value, so it equals nothing but itself.")
        return "\n".join(lines)

    def _give_up(self, reason: str) -> NoReturn:
        if reason is GONE:
            os._exit(PROGRAM_GONE_STATUS)
        self._fail(reason)

    def _fail(self, explanation: str, status: str = "incorrect") -> NoReturn:
        self._finish(status, f"{failure_of(self._number, len(self._sources) - 1)}: {explanation}")

    def _finish(self, status: str, feedback: str | None) -> NoReturn:
        self._report(status=status, feedback=feedback and shorten(feedback, 10_000))
        os._exit(0)

    def _report(self, **verdict: object) -> None:
        progress = {"test": self._number, "used_program": self._used_program}
        os.write(REPORT, json.dumps(progress | verdict).encode() + b"\n")


def failure_of(number: int, count: int) -> str:
    """Returns how feedback begins. The setup has the number 0."""
    return f"Test {number} of {count} failed" if number else "The setup failed"


def _imported(name: str, module: str) -> object:
    imported = importlib.import_module(module)
    return imported if name == module else getattr(imported, name)


def _statement(source: str, line: int) -> str:
    """Returns the text of the innermost statement that covers the line."""
    statements = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt))
    covering = [node for node in statements if node.lineno <= line <= (node.end_lineno or line)]
    lines = source.split("\n")[covering[-1].lineno - 1 : covering[-1].end_lineno] if covering else []
    return shorten(" ".join(map(str.strip, lines)), 500)


def run_tests(job: dict[str, Any]) -> None:
    _Checker(job).run()
