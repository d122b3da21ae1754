"""Calls between the tests' process and the program's. Each side serves the other's requests while it waits for a reply.

The tests' side takes every message as hostile. The most that one can do is what a function can: return a plain value
or a handle, raise, change its arguments, or use an object that a test gave it.
"""

import io
import json
import re
import sys
import threading
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout, suppress
from dataclasses import dataclass
from random import Random
from types import SimpleNamespace
from typing import Any, NoReturn

from .descriptions import describe_error, message_of
from .handles import OPERATIONS, Handle
from .references import ReferenceTable
from .values import PLAIN_TYPES, Decoder, Encoder, contents

CHANNEL = 4
"""The descriptor of the socket between the two."""
MAX_MESSAGE_BYTES = 64 * 2**20
GONE = "The other process has hung up."

_OPEN_TO_PROGRAMS = ("call", "iter", "next", "len", "bool", "getitem", "setitem", "str", "repr", "deepcopy", "copy")
_OPEN_TYPES = (io.StringIO, io.BytesIO, re.Pattern, re.Match, Random, SimpleNamespace)


@dataclass(frozen=True)
class Call:
    operands: list[Any]
    """The function, its arguments and its keywords, still encoded and so as they were before the call."""
    result: Any


class Peer:
    def __init__(self, give_up: Callable[[str], NoReturn], *, trusted: bool) -> None:
        """`give_up` ends this process when the other has gone or broken the protocol. No `except` can undo that."""
        self._give_up, self._trusted = give_up, trusted
        self._reader = open(CHANNEL, "rb", closefd=False)  # noqa: SIM115
        self._writer = open(CHANNEL, "wb", closefd=False)  # noqa: SIM115
        self._turn = threading.RLock()
        self.references = ReferenceTable(self.request, trusts_peer=trusted)
        self.last_call: Call | None = None

    def request(self, operation: str, *operands: Any) -> Any:
        """Has the other process carry out an operation on one of its objects, and returns or raises what that did."""
        encoder = Encoder(self.references)
        encoded = encoder.encode_all(list(operands))
        with self._turn:
            self._send(["request", operation, encoded, sys.stdout is not sys.__stdout__])
            reply = self.serve()
        try:
            outcome, changes, value, printed = reply
            decoder = Decoder(self.references.resolve, encoder.containers)
            decoder.apply_changes(changes)
            result = decoder.decode(value)
            error = None if outcome == "return" else _rebuild_error(*result)
            sys.stdout.write(printed)
        except Exception as problem:  # noqa: BLE001 - a forged reply can raise anything
            self._give_up(f"What the program returned cannot be read: {describe_error(problem)}")
        if error is None:
            if operation == "call":
                self.last_call = Call(encoded, result)
            return result
        if isinstance(error, StopIteration) and operation != "next":  # it would end a test's `all(map(...))` early
            raise RuntimeError("the program raised StopIteration")
        raise error

    def serve(self) -> list[Any]:
        """Answers requests, and returns the first message that is not one."""
        while True:
            match message := self._receive():
                case ["request", str(operation), list(operands), bool(capture)]:
                    try:
                        reply = self._answer(operation, operands, capture)
                    except BaseException as error:  # noqa: BLE001 - SystemExit, or a result that cannot be encoded
                        reply = ["exit", describe_error(error)]
                    with self._turn:
                        self._send(reply)
                case ["exit", str(description)]:
                    self._give_up(f"The program raised {description}")
                case _:
                    return message

    def _answer(self, operation: str, encoded: list[Any], capture: bool) -> list[Any]:
        decoder, printed = Decoder(self.references.resolve), io.StringIO()
        earlier: list[list[Any]] = []
        try:
            operands = decoder.decode_all(encoded)
            earlier = [contents(container) for container in decoder.containers]
            if not self._trusted:
                self._check_access(operation, *operands)
            with redirect_stdout(printed) if capture else nullcontext():
                outcome, result = "return", OPERATIONS[operation](*operands)
            if (
                type(result) is operands[0]
                and type(result) not in PLAIN_TYPES.values()
                and not isinstance(result, tuple)
            ):
                self.references.share(result)  # a test that makes an LRUCache(OrderedDict) wants its methods
        except Exception as error:  # noqa: BLE001 - it is raised in the other process
            attributes = {name: value for name, value in vars(error).items() if not name.startswith("_")}
            description = describe_error(error) if self._trusted else ""
            outcome, result = "raise", (type(error), error.args, attributes, message_of(error), description)
        encoder = Encoder(self.references, decoder.containers)
        return [outcome, encoder.encode_changes(earlier), encoder.encode(result), printed.getvalue()]

    def _check_access(self, operation: str, target: object, *operands: Any) -> None:
        """Attributes lead from any function or generator to its globals, so few objects show theirs."""
        if operation in ("getattr", "setattr"):
            name = operands[0]
            is_open = type(target).__module__ == "__main__" or type(target) in _OPEN_TYPES
            allowed = is_open and type(name) is str and not name.startswith("_")
        else:
            allowed = operation in _OPEN_TO_PROGRAMS
        if not allowed or isinstance(target, Handle) or not self.references.is_shared(target):
            raise AttributeError("a program cannot do that to an object of the tests")

    def _send(self, message: list[Any]) -> None:
        try:
            self._writer.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
            self._writer.flush()
        except OSError:
            self._give_up(GONE)

    def _receive(self) -> list[Any]:
        try:
            line = self._reader.readline(MAX_MESSAGE_BYTES)
            if len(line) == MAX_MESSAGE_BYTES:
                self._give_up(f"The program returned more than {MAX_MESSAGE_BYTES // 2**20} MB.")
            return list(json.loads(line)) if line else self._give_up(GONE)
        except OSError:
            self._give_up(GONE)
        except (ValueError, TypeError, RecursionError, MemoryError):
            self._give_up("The program sent the tests something that is not a value.")


def program_description(error: BaseException) -> str | None:
    """Returns the program's account of an exception that came from it, or None for one of this process."""
    return vars(error).get("_description")


def _rebuild_error(
    kind: type[Exception], arguments: tuple[Any, ...], attributes: dict[str, Any], message: str, description: str
) -> Exception:
    if not issubclass(kind, Exception):
        raise TypeError("this is no exception")
    error = kind.__new__(kind, *arguments)
    with suppress(TypeError):  # not every class takes back its own `args`
        kind.__init__(error, *arguments)
    public = {name: value for name, value in attributes.items() if not name.startswith("_")}
    vars(error).update(public, _message=str.__str__(message), _description=str.__str__(description))
    return error
