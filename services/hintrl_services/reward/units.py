"""Splits an answer's value from its unit. Math-Verify's own list of units would also drop the `t` of `5t`."""

import re
from dataclasses import dataclass

_KNOWN_UNITS = {
    spelling: spellings.split()[0]
    for spellings in """
        mm millimeter millimetre, cm centimeter centimetre, m meter metre, km kilometer kilometre,
        in inch inches, ft foot feet, yd yard, mi mile, mg milligram, g gram, kg kilogram, lb pound, oz ounce,
        ton tonne, ml milliliter millilitre, l liter litre, gal gallon, cup, ms millisecond, s sec second,
        min minute, h hr hour, day, week, month, yr year, mph, deg degree, rad radian, dollar usd, cent, euro,
        percent pct, am, pm, n newton, j joule, kj, w watt, kw, v volt, a amp ampere, k kelvin, c celsius,
        f fahrenheit, t tesla, hz hertz, khz, mhz, pa pascal, kpa, ev, mev, mol mole, nm nanometer, ohm, / per
    """.split(",")
    for spelling in spellings.split()
}
# After a number, these words hedge it or change it.
_NOT_UNITS = re.compile(
    r"(?i)\b(?:or|and|not|no|least|most|than|maybe|perhaps|possibly|probably|wrong|incorrect|if|unless|except|plus|minus|to|above|"
    r"below|over|under|half|halves|thirds?|fourths?|fifths?|tenths?|dozen|factorial|pi|mod|sqrt|sinh?|cosh?|tanh?|"
    r"log|ln|alpha|beta|theta)\b|^ ?(?:squared|cubed)"
)
_CURRENCIES = {"\\$": "dollar", "€": "euro", "£": "pound"}
_DEGREE = r"\^ ?\{? ?\\circ ?\}?|\\degree"
_WRAPPED = rf"\\text\{{(?:[^{{}}]|\{{-?\d\}})*\}}|{_DEGREE}|\\?%"
_POWER = r"\^ ?(?:\{ ?-?\d ?\}|-?\d)"
_LATEX_UNIT = re.compile(rf"(?:{_WRAPPED})(?:{_WRAPPED}|{_POWER}|[ /]|\\cdot|(?<=circ )[CF]|(?<=circ\}})[CF])*+$")
_NUMBER_WITH_BARE_UNIT = re.compile(
    r"(-?[\d.,:/]*\d(?:\\times10\^\{-?\d+\})?)"
    rf"((?: [a-zA-Z]|(?=cm|km|mm|kg|ml|ft|am|pm)[a-z])(?:[a-zA-Z ./]|{_POWER})*)"
)


@dataclass(frozen=True)
class Quantity:
    value: str
    units: frozenset[str] = frozenset()
    """The known units, with their powers: `square centimetres` is {"2", "cm"}."""
    words: frozenset[str] = frozenset()
    """The unit's other words, such as the `apples` that are counted."""

    def conflicts_with(self, other: "Quantity") -> bool:
        """Returns whether the units differ. A unit may be left out, but not replaced. Nothing is converted."""
        ours, theirs = self.units, other.units
        both_named = all(any(unit.isalpha() for unit in side) for side in (ours, theirs))
        if both_named and ours != theirs and not ({"deg"} in (ours, theirs) and "deg" in ours & theirs):
            return True
        return not (self.words <= other.words or other.words <= self.words)


def split_unit(text: str, *, bare_letters: bool = False) -> Quantity:
    """Splits off the unit. With `bare_letters`, the `m` of `5 m` is a unit and not a variable."""
    value, unit = text, ""
    for sign, name in _CURRENCIES.items():
        if sign in value:
            value, unit = value.replace(sign, "").strip(), name
    if (tail := _LATEX_UNIT.search(value)) and re.search(r"[\w})\]!] ?$", head := value[: tail.start()]):
        if _is_unit(words := _unit_words(tail[0]), bare=False):
            return _quantity(head.replace(tail[0], "").strip(), f"{unit} {words}")
    elif bare := _NUMBER_WITH_BARE_UNIT.fullmatch(value):
        words = _unit_words(bare[2])
        if _is_unit(words, bare=True) and (bare_letters or re.search("[a-z]{2}", words)):
            return _quantity(bare[1], f"{unit} {words}")
    return _quantity(value, unit)


def _unit_words(unit: str) -> str:
    unit = re.sub("%|per cent", " percent ", re.sub(_DEGREE, " deg ", unit)).replace("/", " / ").replace(".", "")
    unit = re.sub(r"\^ ?\{? ?(-?\d)", r" ^\1 ", re.sub(r"\\text|\\cdot", " ", unit))
    return " ".join(re.sub(r"[\\{}()]", " ", unit).lower().split())


def _known_unit(word: str) -> str | None:
    return _KNOWN_UNITS.get(word) or (_KNOWN_UNITS.get(word.removesuffix("s")) if len(word) > 2 else None)


def _is_unit(words: str, *, bare: bool) -> bool:
    """Returns whether the words are a unit. Short ones must be known, since `2 ab` and `2\\text{x}` are products."""
    plain = [word for word in words.split() if not word.startswith("^")]
    if not plain or _NOT_UNITS.search(words) or re.search(r"[\d=<>+,]", "".join(plain)):
        return False
    if bare and plain[0] in ("a", "c", "f", "j", "k", "n", "t", "v", "w"):
        return False
    return bool(_known_unit(plain[0])) or len(plain[0]) >= (4 if bare else 2)


def _quantity(value: str, unit: str) -> Quantity:
    units: list[str] = []
    words = set()
    for word in unit.split():
        power = {"square": "2", "sq": "2", "squared": "2", "cubic": "3", "cubed": "3"}.get(word)
        if known := power or (word[1:] if word.startswith("^") else _known_unit(word)):
            units.append(known)
        elif word not in ("unit", "units"):
            words.add(word.removesuffix("s"))
    return Quantity(value, frozenset(units), frozenset(words))
