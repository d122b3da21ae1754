"""A handle stands for an object in the other process, and forwards what is done to it.

Comparisons are not forwarded: a handle equals only itself, has no order, and `in` iterates over it. Neither is
arithmetic with a plain value, since `abs(answer - expected) < 1e-6` would show the program what is expected.
"""

import copy
import operator
from collections.abc import Callable
from types import GeneratorType
from typing import Any

Request = Callable[..., Any]
"""Takes an operation's name, a handle and the other operands, and has the other process carry it out."""

# A test that calls one of these on a result takes it for a string or a set, and would let it judge itself.
PREDICATES = {"startswith", "endswith", "is_integer"} | {name for name in dir(str) + dir(set) if name.startswith("is")}


def _await(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)


_UNARY_AND_ITEMS: dict[str, Callable[..., Any]] = {
    "iter": iter,
    "next": next,
    "reversed": reversed,
    "len": len,
    "bool": bool,
    "str": str,
    "repr": repr,
    "neg": operator.neg,
    "copy": copy.copy,
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "delitem": operator.delitem,
    "setattr": setattr,
    "enter": lambda manager: manager.__enter__(),
    "instancecheck": lambda kind, value: isinstance(value, kind),
}
_ARITHMETIC = {name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "matmul")}
OPERATIONS: dict[str, Callable[..., Any]] = {
    **_UNARY_AND_ITEMS,
    **_ARITHMETIC,
    "call": lambda function, arguments, keywords: function(*arguments, **dict(keywords)),
    "getattr": getattr,
    "deepcopy": copy.deepcopy,
    "exit": lambda manager: manager.__exit__(None, None, None),
    "await": _await,
}


class Handle:
    __slots__ = ("__weakref__", "handle_label", "handle_request")
    handle_label: str
    """The name of the function or class, or else the object's type in angle brackets."""
    handle_request: Request

    def __init__(self, request: Request, label: str) -> None:
        object.__setattr__(self, "handle_request", request)
        object.__setattr__(self, "handle_label", label)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.handle_request("call", self, arguments, tuple(keywords.items()))

    def __getattr__(self, name: str) -> Any:
        if name in PREDICATES or (name.startswith("__") and name != "__name__"):
            raise AttributeError(f"{self.handle_label} is not a plain value, so a test cannot use its {name}")
        return self.handle_request("getattr", self, name)

    def __deepcopy__(self, memo: object) -> Any:
        return self.handle_request("deepcopy", self)

    def __exit__(self, *exception: object) -> None:
        """Never swallows the exception, which may be a test's failure."""
        self.handle_request("exit", self)


class GeneratorHandle(Handle):
    __slots__ = ()
    __class__ = GeneratorType  # type: ignore[assignment]  # for isinstance


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Handle, *operands: Any) -> Any:
        if name in _ARITHMETIC and not isinstance(operands[0], Handle):
            return NotImplemented
        return self.handle_request(name, self, *operands)

    return method


for _name in (*_UNARY_AND_ITEMS, *_ARITHMETIC):
    setattr(Handle, f"__{_name}__", _forward(_name))
