"""Compares an answer with its gold part by part. Two values are equal if the numbers and Math-Verify both say so."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

from hintrl_services.reward import numeric
from hintrl_services.reward.fast_path import fast_equal, same_text
from hintrl_services.reward.formula import NeedsAlgebraError
from hintrl_services.reward.names import is_record, same_names, split_names, values_in_order
from hintrl_services.reward.normalisation import join_thousands, normalise
from hintrl_services.reward.regions import REGION_SIGN, as_region
from hintrl_services.reward.rules import apply_rules, compare_words, could_be_equal
from hintrl_services.reward.structure import Listing, Node, Relation, SetOperation, parse

_LATEX_SIGNS = {"=": "=", "≠": "\\ne", "<": "<", "≤": "\\le"}
_REVERSED = {">": "<", "≥": "≤"}
_SEQUENCES = ("()", "[]", "<>")


class Algebra(Protocol):
    """Math-Verify and SymPy, which only a worker may run."""

    def equal(self, gold: str, answer: str) -> bool: ...
    def work_out(self, formula: str) -> str: ...


def matches(gold: str, answer: str, algebra: Algebra | None = None) -> bool | None:
    """Returns whether the answer is right, or None if only `algebra`, which was not given, could tell."""
    if same_text(gold, answer):  # before normalising, which reads `2e-1` and `2e - 1` differently
        return True
    comparison = _Comparison(algebra)
    try:
        verdict = comparison.texts(normalise(gold), normalise(answer))
    except NeedsAlgebraError:
        return None if algebra is None else False
    except RecursionError:
        return False
    return None if verdict and comparison.unconfirmed else verdict


@dataclass
class _Comparison:
    algebra: Algebra | None
    unconfirmed: bool = False
    """Whether something was taken for equal that Math-Verify has not seen."""

    def texts(self, gold: str, answer: str) -> bool:
        if same_text(gold, answer):
            return True
        if (verdict := compare_words(gold, answer)) is not None:
            return verdict
        expected = parse(join_thousands(gold))
        has_region = bool(REGION_SIGN.search(gold) or REGION_SIGN.search(answer))
        # In an answer, `100,200` may be one number or two.
        readings = dict.fromkeys([join_thousands(answer), answer])
        return any(self._whole(expected, parse(reading), has_region) for reading in readings)

    def _whole(self, gold: Node, answer: Node, has_region: bool) -> bool:
        match answer:
            case Listing(items, "", "or" | ";") if all(self._whole(gold, item, has_region) for item in items):
                return True  # `1/2 or 0.5` is one answer, given twice
        if has_region and (expected := as_region(gold)) and (actual := as_region(answer)):
            if len(expected.names | actual.names) > 1 or expected.shape() != actual.shape():
                return False
            return self._in_order(expected.end_texts(), actual.end_texts())
        return self._nodes(_without_braces(gold), _without_braces(answer))

    def _nodes(self, gold: Node, answer: Node) -> bool:
        if gold == answer:
            return True
        if isinstance(gold, Relation):
            return self._relation(gold, answer)
        if isinstance(answer, Relation):
            return self._states(gold, answer)
        if isinstance(gold, str) and isinstance(answer, str):
            pairs = apply_rules(gold, answer)
            return pairs if isinstance(pairs, bool) else any(self._values(*pair) for pair in pairs)
        if isinstance(gold, Listing) and isinstance(answer, Listing):
            return self._listings(gold, answer)
        if isinstance(gold, SetOperation) and isinstance(answer, SetOperation) and gold.operators == answer.operators:
            commutes = set(gold.operators) in ({"cup"}, {"cap"})
            return (self._in_any_order if commutes else self._in_order)(gold.operands, answer.operands)
        return False

    def _values(self, gold: str, answer: str) -> bool:
        if (verdict := fast_equal(gold, answer)) is not None:
            return verdict
        try:
            agree = numeric.values_agree(gold, answer)
        except NeedsAlgebraError:
            if self.algebra is None:
                raise
            agree = numeric.values_agree(self.algebra.work_out(gold), self.algebra.work_out(answer))
        return agree and self._confirm(gold, answer)

    def _confirm(self, gold: str, answer: str) -> bool:
        self.unconfirmed = self.algebra is None
        return self.algebra is None or self.algebra.equal(gold, answer)

    def _in_order(self, gold: Sequence[Node], answer: Sequence[Node]) -> bool:
        return len(gold) == len(answer) and all(map(self._nodes, gold, answer))

    def _in_any_order(self, gold: Sequence[Node], answer: Sequence[Node]) -> bool:
        """Pairs the entries off, so that each counts as often as it occurs."""
        if len(gold) != len(answer):
            return False
        unpaired = list(answer)
        for entry in gold:
            partners = [entry] if entry in unpaired else (each for each in unpaired if self._nodes(entry, each))
            if (partner := next(iter(partners), None)) is None:
                return False
            unpaired.remove(partner)
        return True

    def _listings(self, gold: Listing, answer: Listing) -> bool:
        gold, answer = _as_vector(gold, answer), _as_vector(answer, gold)
        has_conditions = any(isinstance(item, Relation) and not item.is_equality for item in gold.items)
        is_ordered = gold.brackets not in ("", "{}")
        if (has_conditions or is_ordered or is_record(gold)) and (gold.joiner == "or") != (answer.joiner == "or"):
            return False
        if is_record(gold) and is_record(answer):
            return self._in_any_order(gold.items, answer.items)
        if is_record(gold):
            return answer.brackets in ("", *_SEQUENCES) and self._in_order(values_in_order(gold), answer.items)
        if is_ordered:
            return _brackets_fit(gold, answer) and self._in_order(gold.items, values_in_order(answer))
        if answer.brackets in ("", "{}"):
            return self._in_any_order(gold.items, answer.items)
        # The answer claims an order. A bare gold may have meant one, and a set has none.
        return not gold.brackets and answer.brackets in _SEQUENCES and self._in_order(gold.items, answer.items)

    def _relation(self, gold: Relation, answer: Node) -> bool:
        names, values = split_names(gold)
        if gold.is_equality and (names or "≈" in gold.operators):
            answer_names = split_names(answer)[0] if isinstance(answer, Relation) else None
            if answer_names is None or (answer_names and (not names or same_names(names, answer_names))):
                return any(self._nodes(_without_braces(value), _without_braces(answer)) for value in values)
        if not isinstance(answer, Relation):
            return False
        gold, answer = _ascending(gold), _ascending(answer)
        if gold.operators != answer.operators:
            return False
        if len(gold.sides) == 2 and _has_several_variables(gold):
            return self._same_sides(gold, answer) or self._equivalent(gold, answer)
        return self._same_sides(gold, answer) or (len(gold.sides) == 2 and self._scaled(gold, answer))

    def _same_sides(self, gold: Relation, answer: Relation) -> bool:
        """Compares side by side. If the gold's sides are equal, `3 = 3` would pass, so then the spelling counts."""
        first, last = gold.sides[0], gold.sides[-1]
        if isinstance(first, str) and isinstance(last, str) and numeric.values_agree(first, last):
            spellings = [sorted(re.sub("[(){} ]", "", str(side)) for side in each.sides) for each in (gold, answer)]
            return spellings[0] == spellings[1]
        symmetric = set(gold.operators) in ({"="}, {"≠"})
        return (self._in_any_order if symmetric else self._in_order)(gold.sides, answer.sides)

    def _scaled(self, gold: Relation, answer: Relation) -> bool:
        """Compares relations in one variable. If the gold is solved for it, `2x = 8` is only a step towards it."""
        is_solved = any(isinstance(side, str) and numeric.variables(side) == frozenset([side]) for side in gold.sides)
        return not is_solved and self._equivalent(gold, answer)

    def _equivalent(self, gold: Relation, answer: Relation) -> bool:
        sign = _LATEX_SIGNS.get(gold.operators[0])
        if not sign or not all(isinstance(side, str) and side for side in gold.sides + answer.sides):
            return False
        expected, actual = ("({})-({})".format(*relation.sides) for relation in (gold, answer))
        is_symmetric = gold.operators[0] in "=≠"
        if (ratio := numeric.proportion(expected, actual)) is None:
            if not (is_symmetric and numeric.same_solutions(expected, actual)):
                return False
        elif ratio.imag or (ratio.real < 0 and not is_symmetric):
            return False
        elif (factor := Fraction(str(ratio.real)).limit_denominator(1000)) and abs(ratio / float(factor) - 1) < 1e-12:
            return self._confirm(f"\\frac{{{factor.numerator}}}{{{factor.denominator}}}\\cdot({expected})", actual)
        return self._confirm(*(f"{each.sides[0]} {sign} {each.sides[1]}" for each in (gold, answer)))

    def _states(self, gold: Node, answer: Relation) -> bool:
        """Returns whether a chain such as `n = 40 + 6 = 46` arrives at the gold, with no false link."""
        names, values = split_names(answer)
        if not answer.is_equality or (not names and (_is_unsolved(values[0]) or len(set(values)) == 1)):
            return False
        is_approximate = "≈" in answer.operators
        results = [values[-1], *values[-2:-1]] if answer.operators[-1] == "≈" else [values[-1]]
        for result in results:
            if self._nodes(gold, _without_braces(result)):
                return all(self._may_equal(value, result, is_approximate) for value in values if value != result)
        return False

    def _may_equal(self, step: Node, result: Node, is_approximate: bool) -> bool:
        if isinstance(step, str) and isinstance(result, str):
            return could_be_equal(step, result, is_approximate=is_approximate)
        return self._nodes(result, step)


def _is_unsolved(left: Node) -> bool:
    """Returns whether the left side, which is no name, has a variable. `3x + y - 5 = 0` does not say 0."""
    return isinstance(left, str) and bool((numeric.variables(left) or set()) - {"\\dots"}) and "\\text" not in left


def _has_several_variables(relation: Relation) -> bool:
    names = [numeric.variables(side) or frozenset() for side in relation.sides if isinstance(side, str)]
    return len(frozenset().union(*names)) > 1


def _ascending(relation: Relation) -> Relation:
    if not set(relation.operators) <= set(_REVERSED):
        return relation
    return Relation(relation.sides[::-1], tuple(_REVERSED[sign] for sign in relation.operators[::-1]))


def _without_braces(node: Node) -> Node:
    """Returns the member of a set of one."""
    match node:
        case Listing((member,), "{}") if member != "\\emptyset":
            return member
    return node


def _as_vector(listing: Listing, other: Listing) -> Listing:
    """Returns a matrix as nested lists, or as one list if it is a vector, unless `other` is a matrix too."""
    if listing.brackets != "matrix" or other.brackets == "matrix":
        return listing
    rows = [row.items for row in listing.items if isinstance(row, Listing)]
    is_vector = len(rows) == 1 or all(len(row) == 1 for row in rows)
    return Listing(tuple(entry for row in rows for entry in row) if is_vector else listing.items, "<>")


def _brackets_fit(gold: Listing, answer: Listing) -> bool:
    """Returns whether an ordered gold may be written in the answer's brackets. A pair's may be an interval's."""
    if gold.brackets == answer.brackets:
        return True
    if gold.brackets not in _SEQUENCES or answer.brackets not in ("", *_SEQUENCES):
        return False
    if len(gold.items) > 2 or "<>" in (gold.brackets, answer.brackets) or not isinstance(gold.items[0], str):
        return True
    return (gold.brackets, answer.brackets) == ("()", "") and not re.search("infty", str(gold.items))
