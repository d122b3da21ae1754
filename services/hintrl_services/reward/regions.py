"""Reads intervals, solved inequalities, unions and set-builder forms as parts of the real line, to compare them."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from hintrl_services.reward.formula import Number
from hintrl_services.reward.numeric import real_value, variables
from hintrl_services.reward.structure import Listing, Node, Relation, SetBuilder, SetOperation
from hintrl_services.reward.units import split_unit

REGION_SIGN = re.compile(
    r"[<>]|\\(?:[lgn]eq?|[lg]eqslant|[lg]t|cup|cap|setminus|backslash|mathbb)(?![a-zA-Z])|\\\{[^,]*(?:[|:]|\\mid)"
)
"""Matches a text that cannot be a mere pair or list."""

_VARIABLE = re.compile(r"(?!\\pi|\\infty|e$)(?:[a-zA-Z]|\\[a-zA-Z]+)(?: ?_ ?(?:\w|\{\w+\}))?(?:\([a-z]\))?")
_TESTS = {"<": operator.lt, "≤": operator.le, ">": operator.gt, "≥": operator.ge, "=": operator.eq, "≠": operator.ne}
_MIRRORED = {"<": ">", "≤": "≥", ">": "<", "≥": "≤"}


class _NoRegionError(Exception):
    """The node is no part of the real line, or is one that no right answer would be written as."""


@dataclass(frozen=True)
class Region:
    contains: Callable[[Number], bool]
    ends: dict[Number, str]
    """The finite values at which the region may begin or end, with their texts."""
    names: frozenset[str] = frozenset()

    def probes(self) -> list[Number]:
        """Returns each end and a point in each gap, in order."""
        ends = sorted(self.ends) or [0]
        middles = [(low + high) / 2 for low, high in pairwise(ends)]
        return sorted([ends[0] - abs(ends[0]) - 1, *ends, *middles, ends[-1] + abs(ends[-1]) + 1])

    def shape(self) -> list[bool]:
        return [self.contains(point) for point in self.probes()]

    def end_texts(self) -> list[str]:
        return [self.ends[value] for value in sorted(self.ends)]


def as_region(node: Node) -> Region | None:
    try:
        region = _region(node)
    except _NoRegionError:
        return None
    return region if len(region.names) <= 1 and any(region.shape()) else None


def _region(node: Node) -> Region:
    match node:
        case "\\mathbb{R}":
            return Region(lambda _: True, {})
        case Listing((low, high), "()" | "[]" | "(]" | "[)" as brackets):
            above, below = _bound(">≥"[brackets[0] == "["], low), _bound("<≤"[brackets[1] == "]"], high)
            return _intersection(above, below)
        case Listing(items, "{}") if all(isinstance(item, str) for item in items):
            return reduce(_union, (_bound("=", item) for item in items))
        case Listing(items, "" | "{}", joiner):
            return _joined(items, joiner)
        case SetOperation(operands, operators):
            region = _region(operands[0])
            for name, operand in zip(operators, operands[1:], strict=True):
                region = {"cup": _union, "cap": _intersection, "setminus": _difference}[name](region, _region(operand))
            return region
        case SetBuilder(variable, condition) if (region := _region(condition)).names == {variable}:
            return Region(region.contains, region.ends)
        case Relation((name, Listing() | SetOperation() | SetBuilder() as value), ("∈" | "=",)):
            return _named(_region(value), name)
        case Relation((name, value), ("∈",)):
            return _named(_region(value), name)
        case Relation((left, right), (sign,)) if _is_variable(left) != _is_variable(right):
            if _is_variable(left):
                return _named(_bound(sign, right), left)
            return _named(_bound(_MIRRORED.get(sign, sign), left), right)
        case Relation((low, name, high), (first, second)) if {first, second} <= {"<", "≤"} or (
            {first, second} <= {">", "≥"}
        ):
            return _named(_intersection(_bound(_MIRRORED[first], low), _bound(second, high)), name)
    raise _NoRegionError


def _joined(items: tuple[Node, ...], joiner: str) -> Region:
    """Joins conditions. After a comma they all hold if they can, as in `x > 0, x ≠ 1`, and else any of them does."""
    regions = [_region(item) for item in items]
    are_conditions = all(isinstance(item, Relation) for item in items)
    if are_conditions and (joiner == "and" or (joiner != "or" and _overlap(regions[0], regions[1]))):
        if len({frozenset(region.ends) for region in regions}) < len(regions):  # `x > 2, x ≥ 2` is a hedge
            raise _NoRegionError
        return reduce(_intersection, regions)
    return reduce(_union, regions)


def _is_variable(node: Node) -> bool:
    return isinstance(node, str) and bool(_VARIABLE.fullmatch(node))


def _named(region: Region, name: Node) -> Region:
    if not _is_variable(name) or any(name in (variables(end) or ()) for end in region.ends.values()):
        raise _NoRegionError
    return Region(region.contains, region.ends, region.names | {re.sub("[{} ]", "", str(name))})


def _bound(sign: str, end: Node) -> Region:
    if sign not in _TESTS or not isinstance(end, str) or (value := real_value(split_unit(end).value)) is None:
        raise _NoRegionError
    ends = {} if abs(value) == float("inf") else {value: end}
    return Region(lambda point: bool(_TESTS[sign](point, value)), ends)


def _combined(left: Region, right: Region, test: Callable[[bool, bool], bool]) -> Region:
    def contains(point: Number) -> bool:
        return test(left.contains(point), right.contains(point))

    return Region(contains, left.ends | right.ends, left.names | right.names)


def _overlap(left: Region, right: Region) -> bool:
    return any(_combined(left, right, operator.and_).shape())


def _intersection(left: Region, right: Region) -> Region:
    if not _overlap(left, right):
        raise _NoRegionError
    return _combined(left, right, operator.and_)


def _union(left: Region, right: Region) -> Region:
    if _overlap(left, right):  # `x > 2 or x ≥ 2` is a hedge
        raise _NoRegionError
    return _combined(left, right, operator.or_)


def _difference(left: Region, right: Region) -> Region:
    return _combined(left, right, operator.gt)
