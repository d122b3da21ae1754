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
# A unit is a noun. The words of grammar hedge the number before them, and those of arithmetic change it.
_GRAMMAR = frozenset(
    """
    is are was were be been being isn aren wasn has have had does do did doesn cannot can could may might must should
    would will won seems looks fails works i we you it that this which what or and nor not no never but so then yet
    if unless except because although though however instead rather either neither otherwise else too very almost
    maybe perhaps nope wrong incorrect false invalid impossible unsure unknown guess least most than max minimum maximum
    to above below over under beyond up upward upwards onward onwards ish
    """.split()
)
_ARITHMETIC = frozenset(
    """
    zero one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty sixty seventy eighty
    ninety hundred thousand million billion trillion dozen lakh crore half halve third fourth fifth sixth seventh eighth
    ninth tenth hundredth thousandth plus minus negative twice factorial pi mod modulo sqrt sin sinh cos cosh tan tanh
    log ln alpha beta theta
    """.split()
)
_VERB_OR_ADVERB = re.compile(r"[a-z]{3,}(?:ed|ly)")
_MAX_UNIT_WORDS = 5
_MAX_UNIT_CHARACTERS = 120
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
    tail = _LATEX_UNIT.search(value, max(0, len(value) - _MAX_UNIT_CHARACTERS))
    if tail and re.search(r"[\w})\]!] ?$", head := value[: tail.start()]):
        is_argument = "circ" in tail[0] and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", head)
        if not is_argument and _is_unit(words := _unit_words(tail[0]), bare=False):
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
    if not 0 < len(plain) <= _MAX_UNIT_WORDS or re.search(r"[\d=<>+,;:?!~或万千百亿]", "".join(plain)):
        return False
    if plain.count("percent") > 1:
        return False
    spelt = set(re.findall("[a-z]+", words))
    if spelt & _GRAMMAR or (spelt | {word.removesuffix("s") for word in spelt}) & _ARITHMETIC:
        return False
    if len(plain) == 1 and _VERB_OR_ADVERB.fullmatch(plain[0]):  # "46 doubled", "46 possibly"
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
