"""Tells the names in a relation from its values: `n` from 46 in `n = 46`."""

import re

from hintrl_services.reward.numeric import variables
from hintrl_services.reward.structure import Listing, Node, Relation

_PART_OF_A_NAME = re.compile(r"_ ?\{(?:[^{}]|\{[^{}]*\})*\}|_\w|\^\{?(?:-1|\*)\}?|(?<=[a-zA-Z'}])\([^()]*\)")
_PRODUCT = re.compile(r"([a-z]) ?\([^()]*\1")
_CONSTANT_NAMES = ("e", "i", "\\pi")
_ABBREVIATION = re.compile("[A-Z]{2,}")
_CONVENTIONAL_ORDERS = (["x", "y", "z", "w"], list("abcdef"), list("ABCDEF"), ["r", "\\theta", "z"])


def _bare_name(node: Node) -> str:
    return re.sub(r"\\text|[{} ]", "", str(node))


def is_name(node: Node) -> bool:
    """Returns whether it is like `x`, `f(2)`, `\\angle ABC`, `\\text{area}` or `(x, y)`, with no arithmetic."""
    if isinstance(node, Listing):
        return node.brackets == "()" and all(map(is_name, node.items))
    if not isinstance(node, str):
        return False
    outline = _PART_OF_A_NAME.sub("", node)
    if node in _CONSTANT_NAMES or re.fullmatch(r"\\text\{[^{}]*\}", outline.strip()):
        return True
    if re.search(r"[-+^\d]", outline) or _PRODUCT.match(node):
        return False
    found = variables(node)
    return bool(re.search(r"[^\W\d]", outline) if found is None else found)


def split_names(relation: Relation) -> tuple[frozenset[str], tuple[Node, ...]]:
    """Returns the names that a chain of equalities begins with, or else the one that it ends with, and the rest."""
    sides = relation.sides
    begins_with_constant = isinstance(sides[0], str) and not is_name(sides[0]) and variables(sides[0]) == frozenset()
    if begins_with_constant and is_name(sides[-1]) and sides[-1] not in _CONSTANT_NAMES:
        sides = sides[::-1]
    count = next((index for index, side in enumerate(sides[:-1]) if not is_name(side)), len(sides) - 1)
    names, last = frozenset(map(_bare_name, sides[:count])), sides[-1]
    # `x = 2x + 1` and `MR = MC` give no value to a name.
    is_equation = isinstance(last, str) and (
        bool(names & (variables(last) or set())) or all(_ABBREVIATION.fullmatch(str(side)) for side in sides)
    )
    return (frozenset(), sides) if is_equation or not relation.is_equality else (names, sides[count:])


def same_names(gold: frozenset[str], answer: frozenset[str]) -> bool:
    """Returns whether the names are the same, or are `y` and a function of x."""
    return gold == answer or bool(re.fullmatch(r"[f-h](?:\^-1)?\(x\) y", " ".join(sorted(gold | answer))))


def is_record(listing: Listing) -> bool:
    """Returns whether the list gives values to different names, as `x = 4, y = 9` does."""
    names = [split_names(item)[0] if isinstance(item, Relation) else None for item in listing.items]
    return all(names) and len(set(names)) == len(names) > 1


def values_in_order(listing: Listing) -> tuple[Node, ...]:
    """Returns the entries as written, but `y = 9, x = 4` in the order that the names have by convention."""
    if not is_record(listing):
        return listing.items
    by_name = {min(split_names(item)[0]): item for item in listing.items if isinstance(item, Relation)}
    numbered = [f"{next(iter(by_name))[0]}_{number}" for number in range(1, len(by_name) + 1)]
    for order in (*_CONVENTIONAL_ORDERS, numbered):
        if set(order[: len(by_name)]) == set(by_name):
            return tuple(by_name[name] for name in order[: len(by_name)])
    return listing.items
