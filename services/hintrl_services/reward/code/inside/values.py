"""Turns plain values into JSON and back. Decoding builds only the standard types named here, whatever it is sent.

A scalar is itself, and anything else is a list that starts with a tag. A subclass is sent as its plain base, so its
methods stay behind. Mutable containers are numbered as they are met, which keeps aliases and cycles, and lets a reply
say how a call changed its arguments.
"""

import datetime
import operator
from array import array
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from typing import Any, Protocol

_JSON_SCALARS = {type(None), bool, float, str}
_LARGE = 2**63  # decimal digits take quadratic time


class References(Protocol):
    """Stands in for the objects that are not plain."""

    def is_shared(self, value: object) -> bool: ...
    def refer(self, value: object) -> list[Any]: ...


def _fields(*names: str) -> Callable[[Any], Iterable[Any]]:
    return lambda value: [getattr(value, name) for name in names]


@lru_cache(maxsize=64)
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name, fields, rename=True)


_DAY, _TIME = ("year", "month", "day"), ("hour", "minute", "second", "microsecond", "tzinfo")

# Each type's parts, and how to build it from them.
_IMMUTABLE: dict[type, tuple[Callable[[Any], Iterable[Any]], Callable[..., Any]]] = {
    int: (lambda value: [hex(value)], lambda digits: int(digits, 16)),
    float: (lambda value: [float.hex(value)], float.fromhex),
    str: (lambda value: [str.__str__(value)], lambda text: str.__str__(text)),
    bytes: (lambda value: [value.hex()], bytes.fromhex),
    complex: (_fields("real", "imag"), complex),
    tuple: (iter, lambda *items: items),
    frozenset: (iter, lambda *items: frozenset(items)),
    range: (_fields("start", "stop", "step"), range),
    slice: (_fields("start", "stop", "step"), slice),
    Decimal: (lambda value: [str(value)], Decimal),
    Fraction: (_fields("numerator", "denominator"), lambda top, bottom: Fraction(int(top), int(bottom))),
    datetime.datetime: (_fields(*_DAY, *_TIME), datetime.datetime),
    datetime.date: (_fields(*_DAY), datetime.date),
    datetime.time: (_fields(*_TIME), datetime.time),
    datetime.timedelta: (_fields("days", "seconds", "microseconds"), datetime.timedelta),
    datetime.timezone: (lambda value: [value.utcoffset(None)], datetime.timezone),
    type({}.keys()): (iter, lambda *keys: dict.fromkeys(keys).keys()),
    type({}.values()): (iter, lambda *values: dict(enumerate(values)).values()),
    type({}.items()): (iter, lambda *items: dict(items).items()),
}
# What each type needs besides its contents, and how to build an empty one.
_MUTABLE: dict[type, tuple[Callable[[Any], Iterable[Any]], Callable[..., Any]]] = {
    list: (_fields(), list),
    dict: (_fields(), dict),
    set: (_fields(), set),
    bytearray: (_fields(), bytearray),
    Counter: (_fields(), Counter),
    OrderedDict: (_fields(), OrderedDict),
    defaultdict: (_fields("default_factory"), lambda factory: defaultdict(factory)),
    deque: (_fields("maxlen"), lambda maxlen: deque(maxlen=maxlen)),
    array: (_fields("typecode"), lambda typecode: array(typecode)),
}
PLAIN_TYPES = {kind.__name__: kind for kind in (*_IMMUTABLE, *_MUTABLE, bool, type(None))}


def contents(container: Any) -> list[Any]:
    """Returns a container's items, or a dictionary's keys and values in turn."""
    return list(chain.from_iterable(container.items()) if isinstance(container, dict) else container)


def _fill(container: Any, items: list[Any]) -> None:
    if isinstance(container, array):
        del container[:]
    else:
        container.clear()
    if isinstance(container, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            container[key] = value
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


class Encoder:
    def __init__(self, references: References, containers: Sequence[Any] = ()) -> None:
        """`containers` are those that the other side has numbered already."""
        self._references = references
        self.containers = list(containers)
        self._numbers = {id(container): number for number, container in enumerate(containers)}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _JSON_SCALARS or (kind is int and -_LARGE < value < _LARGE):
            return value
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)]]
        base = next((base for base in kind.__mro__ if base in _MUTABLE or base in _IMMUTABLE), None)
        if base is None or self._references.is_shared(value):
            return ["reference", self._references.refer(value)]
        if base in _MUTABLE:
            self._numbers[id(value)] = len(self.containers)
            self.containers.append(value)
            parameters = [self.encode(parameter) for parameter in _MUTABLE[base][0](value)]
            return [base.__name__, parameters, self.encode_all(contents(value))]
        parts = self.encode_all(list(_IMMUTABLE[base][0](value)))
        if base is tuple and hasattr(kind, "_fields"):
            return ["namedtuple", kind.__name__, kind._fields, parts]
        return [base.__name__, parts]

    def encode_all(self, values: list[Any]) -> list[Any]:
        kinds = set(map(type, values))
        if kinds <= _JSON_SCALARS or (kinds == {int} and min(values) > -_LARGE and max(values) < _LARGE):
            return values
        return [self.encode(value) for value in values]

    def encode_changes(self, earlier: list[list[Any]]) -> list[Any]:
        """Encodes the first containers, where they no longer have their `earlier` contents."""
        changes = []
        for number, before in enumerate(earlier):
            now = contents(self.containers[number])
            if len(now) != len(before) or not all(map(operator.is_, now, before)):
                changes.append([number, self.encode_all(now)])
        return changes


class Decoder:
    def __init__(self, resolve: Callable[[list[Any]], object], containers: Sequence[Any] = ()) -> None:
        self._resolve = resolve
        self.containers = list(containers)

    def decode(self, encoded: Any) -> Any:
        if type(encoded) is not list:
            return encoded
        match encoded:
            case ["again", int(number)]:
                return self.containers[number]
            case ["reference", list(reference)]:
                return self._resolve(reference)
            case ["namedtuple", str(name), list(fields), list(parts)]:
                return _named_tuple(name, tuple(fields))(*self.decode_all(parts))
            case [str(tag), list(parts)]:
                return _IMMUTABLE[PLAIN_TYPES[tag]][1](*self.decode_all(parts))
            case [str(tag), list(parameters), list(items)]:
                self.containers.append(container := _MUTABLE[PLAIN_TYPES[tag]][1](*self.decode_all(parameters)))
                _fill(container, self.decode_all(items))
                return container
        raise ValueError("this encodes no value")

    def decode_all(self, encoded: list[Any]) -> list[Any]:
        return [self.decode(each) for each in encoded] if list in set(map(type, encoded)) else encoded

    def apply_changes(self, changes: list[Any]) -> None:
        for number, items in changes:
            _fill(self.containers[number], self.decode_all(items))
