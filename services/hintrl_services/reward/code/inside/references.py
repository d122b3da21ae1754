"""One process's record of the objects that cross to the other by reference: its own, and its handles on the other's."""

import builtins
import importlib
import sys
from types import BuiltinFunctionType, CoroutineType, FunctionType, GeneratorType, MethodType
from typing import Any

from .handles import GeneratorHandle, Handle, Request
from .values import PLAIN_TYPES

# The modules whose exceptions are the same classes on both sides. No test framework is here: a skipped test passes.
_EXCEPTION_MODULES = ("builtins", "decimal", "json.decoder", "re", "statistics", "queue", "_queue", "dataclasses")


def _is_exception_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Exception)


class ReferenceTable:
    def __init__(self, request: Request, *, trusts_peer: bool) -> None:
        self._request, self._trusts_peer = request, trusts_peer
        self._own: list[object] = []
        self._own_numbers: dict[int, int] = {}
        self._stand_ins: dict[int, object] = {}
        self._their_numbers: dict[int, int] = {}

    def share(self, value: object) -> int:
        """Lets the other process use the object, and returns its number."""
        if id(value) not in self._own_numbers:
            self._own_numbers[id(value)] = len(self._own)
            self._own.append(value)
        return self._own_numbers[id(value)]

    def is_shared(self, value: object) -> bool:
        return id(value) in self._own_numbers

    def refer(self, value: Any) -> list[Any]:
        if id(value) in self._their_numbers:
            return ["yours", self._their_numbers[id(value)]]
        is_named = type(value) in (FunctionType, BuiltinFunctionType, MethodType) or isinstance(value, type)
        name = value.__name__ if is_named else f"<{type(value).__name__} object>"
        if PLAIN_TYPES.get(name) is value:
            return ["type", name]
        if _is_exception_class(value):
            module = value.__module__
            if module in _EXCEPTION_MODULES and getattr(sys.modules[module], name, None) is value:
                return ["standard exception", module, name]
            bases = [self.refer(base) for base in value.__bases__ if _is_exception_class(base)]
            return ["exception", self.share(value), name, bases]
        if not self._trusts_peer and getattr(builtins, name, None) is value:
            return ["builtin", name]  # the program gets its own `getattr` or `eval`, and not the use of ours
        return [
            {GeneratorType: "generator", CoroutineType: "coroutine"}.get(type(value), "object"),
            self.share(value),
            name,
        ]

    def resolve(self, reference: list[Any]) -> Any:
        match reference:
            case ["yours", int(number)]:
                return self._own[number]
            case ["type", str(name)]:
                return PLAIN_TYPES[name]
            case ["builtin", str(name)] if self._trusts_peer:
                return getattr(builtins, name)
            case ["standard exception", str(module), str(name)] if module in _EXCEPTION_MODULES:
                if _is_exception_class(found := getattr(importlib.import_module(module), name)):
                    return found
            case ["exception", int(number), str(name), list(references)]:
                bases = tuple(map(self.resolve, references))
                if bases and all(map(_is_exception_class, bases)):
                    return self._stand_in(number, _mirror(name, bases))
            case ["object", int(number), str(name)]:
                return self._stand_in(number, Handle(self._request, name))
            case ["generator", int(number), str(name)]:
                return self._stand_in(number, GeneratorHandle(self._request, name))
            case ["coroutine", int(number), str(name)]:
                return self._awaiting(self._stand_in(number, Handle(self._request, name)))
        raise ValueError("this refers to nothing")

    def recall(self, reference: list[Any]) -> Any:
        """Returns the object behind a reference that this side has sent."""
        match reference:
            case ["yours", int(number)]:
                return self._stand_ins[number]
            case [_, int(number), *_]:
                return self._own[number]
            case ["builtin", str(name)]:
                return getattr(builtins, name)
        return self.resolve(reference)

    def _stand_in(self, number: int, new: object) -> object:
        """Returns the same stand-in for an object every time, so that `is` holds."""
        stand_in = self._stand_ins.setdefault(number, new)
        self._their_numbers[id(stand_in)] = number
        return stand_in

    async def _awaiting(self, coroutine: object) -> Any:
        return self._request("await", coroutine)


def _mirror(name: str, bases: tuple[type, ...]) -> type:
    """Returns an exception class with no code of the other side's, which is not two standard exceptions at once."""
    standard = [kind for base in bases for kind in base.__mro__ if kind.__module__ in _EXCEPTION_MODULES]
    in_one_line = any(all(issubclass(kind, other) for other in standard) for kind in standard)
    return type(name, bases if in_one_line else bases[:1], {"__str__": _original_message})


def _original_message(error: Exception) -> str:
    return str(vars(error).get("_message", Exception.__str__(error)))
