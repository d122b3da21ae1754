"""Parses multiple choice. Options are lettered from A and become part of the question, and the gold is a letter."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from hintrl.data.layouts.cells import CellCleaner, parse_nested
from hintrl.data.layouts.columns import Layout, cell
from hintrl.data.layouts.guesses import Guess
from hintrl.data.layouts.lettered import split_lettered
from hintrl.data.rows import RowError

_LABEL = r"\(?([A-Za-z]|\d{1,2})[.):]"
_LABELLED_GOLD = re.compile(r"(?s)[(\[（]?([A-Ja-j])(?:[)\]）.:．、]\s*(.*))?")
_ANNOUNCED_GOLD = re.compile(r"(?i:(?:option|choice|answer) ?(?:is )?:? ?)(.+)|\\boxed\{(.)\}|\*\*(.)\*\*")
_SEPARATORS = ("\n", "|", ";")
_NUMBERS = re.compile(r"\[(-?[\d.]+(?:,? +-?[\d.]+|,-?[\d.]+)+)\]")
_NUMBERED_LINE = re.compile(r"\(?(\d)[.):] +(.+)")


@dataclass(frozen=True)
class Options:
    texts: list[str]
    labels: list[str] | None = None
    """The file's own labels, if it has any."""
    first: int | None = None
    """The first number of columns such as `option1`. They are no labels, as an answer may be an option's text."""

    def append_to(self, stem: str, reading: int = 1) -> str:
        """Returns the question with the lettered options below it, unless it lists them already."""
        if all(text in stem for text in self.texts) and has_lettered_options(
            stem, ascii_uppercase[len(self.texts) - 1]
        ):
            return stem
        if reading > 1 and (lettered := split_lettered(stem)) and lettered[1] == self.texts:
            return stem
        return stem + "\n\n" + "\n".join(f"{ascii_uppercase[i]}) {text}" for i, text in enumerate(self.texts))

    def index(self, gold: str, reading: int) -> int | None:
        """Returns the gold's position, or None for a bare number: only the whole file shows what that counts from."""
        label = gold.strip("(). ").upper()
        if label in (labels := self.labels or list(ascii_uppercase[: len(self.texts)])):
            return labels.index(label)
        if gold.isascii() and gold.isdecimal():
            return None
        for texts in (self.texts, [f"{label}) {text}" for label, text in zip(labels, self.texts, strict=True)]):
            if gold in texts:
                return texts.index(gold)
        if reading > 1:
            for index in (labelled_index(gold, self.texts), text_index(gold, self.texts)):
                if index is not None:
                    return index
        raise RowError(f"its answer {gold[:40]!r} is none of its {len(self.texts)} options")


def labelled_index(gold: str, texts: Sequence[str]) -> int | None:
    """Returns the position of a gold such as `B`, `(b)`, `Option B` or `B. 16`, whose text must be that option's."""
    if announced := _ANNOUNCED_GOLD.fullmatch(gold):
        gold = "".join(announced.groups(""))
    if not (match := _LABELLED_GOLD.fullmatch(gold)):
        return None
    index = ascii_uppercase.index(match[1].upper())
    return index if index < len(texts) and (not match[2] or _bare(match[2]) == _bare(texts[index])) else None


def text_index(gold: str, texts: Sequence[str]) -> int | None:
    """Returns the position of the one option that is the gold, but for spaces, dollar signs and a full stop."""
    bare = [_bare(text) for text in texts]
    return bare.index(_bare(gold)) if bare.count(_bare(gold)) == 1 else None


def is_label(key: str) -> bool:
    return bool(re.fullmatch(r"(?:OPTION|CHOICE)?[ _(]?(?:[A-Z]|\d+|[IVX]+)[.)]?", key))


def _bare(text: str) -> str:
    return "".join(text.replace("$", "").split()).removesuffix(".")


def _split_options(text: str, cleaner: CellCleaner) -> dict[str, str] | list[str]:
    """Splits options that are in one string, such as MathQA's "a ) 38 , b ) 27"."""
    parts = re.split(r"(?:^|(?<!\s)(?:\s*+[,;|]|[^\S\n]*+\n)\s*+)\(?([A-Ja-j]) ?[.)]\s*", text)
    separated = {} if parts[0] else dict(zip(parts[1::2], parts[2::2], strict=True))
    if cleaner.reading > 1:
        if numbers := _NUMBERS.fullmatch(text):
            return numbers[1].replace(",", " ").split()
        if (lettered := split_lettered(text)) and not lettered[0] and len(lettered[1]) > len(separated):
            return lettered[1]
        separator = None if separated else next((each for each in _SEPARATORS if each in text), None)
        if separator and all(texts := [option.strip() for option in text.split(separator)]):
            cleaner.guesses[Guess.SEPARATED_OPTIONS] = repr(separator)
            return texts
    if len(parts) < 5 or parts[0]:
        raise RowError("its options are neither a list nor lettered, as in `A) 1, B) 2`")
    return separated


def parse_options(row: Mapping[str, Any], layout: Layout, cleaner: CellCleaner) -> Options | None:
    value = layout.get(row, "options")
    if value is None and isinstance(question := parse_nested(cell(row, layout.question[-1])), dict):
        value = question.get("choices")
    if value is None and layout.option_columns:
        cells = {label: cell(row, path) for label, path in layout.option_columns.items()}
        value = {label: text for label, text in cells.items() if text not in (None, "")}
    if not (value := parse_nested(value)):
        return None
    if isinstance(value, str):
        value = _split_options(value.strip(), cleaner)
    labels: Any = None
    if isinstance(value, dict):
        labels, value = (value.get("label"), value["text"]) if "text" in value else (list(value), list(value.values()))
    elif isinstance(value, list) and all(isinstance(option, dict) for option in value):
        labels, value = [option.get("label") for option in value], [option.get("text") for option in value]
    if not isinstance(value, list) or not 2 <= len(value) <= len(ascii_uppercase):
        raise RowError("its options are not a list of 2 to 26")
    texts = [cleaner.text(text, "option") for text in value]
    if layout.option_columns and isinstance(labels, list) and labels and re.fullmatch("[0-9]", str(labels[0])):
        return Options(texts, first=int(labels[0]))
    if isinstance(labels, list) and len(labels) == len(texts) and None not in labels:
        return Options(texts, [str(label).strip().upper() for label in labels])
    prefixed = [re.fullmatch(rf"(?s){_LABEL}\s*(.*)", text) for text in texts]
    if "".join(match[1].upper() if match else "?" for match in prefixed) == ascii_uppercase[: len(prefixed)]:
        texts = [match[2] for match in prefixed if match]
    return Options(texts)


def shuffle_options(stem: str, right: str, wrong: Sequence[str], seed: int) -> tuple[Options, int]:
    """Returns the options and the right one's position. Only seed and question set the order, so ids are stable."""
    order = random.Random(f"{seed}:{' '.join(stem.split())}").sample(range(len(wrong) + 1), len(wrong) + 1)
    return Options([[right, *wrong][index] for index in order]), order.index(0)


def has_lettered_options(question: str, letter: str) -> bool:
    """Returns whether the question lists the options A, B and `letter`."""
    return all(re.search(rf"(?m)(?:^|[\s{{])\(?{each}[.):]", question) for each in {"A", "B", letter})


def split_numbered_options(question: str) -> tuple[str, Options] | None:
    """Splits a question that ends in lines numbered from 1 into stem and options. They may just be conditions."""
    lines = question.rsplit("\n", 10)
    if not (last := _NUMBERED_LINE.fullmatch(lines[-1])) or not 3 <= (count := int(last[1])) < len(lines):
        return None
    matches = [match for line in lines[-count:] if (match := _NUMBERED_LINE.fullmatch(line))]
    if [int(match[1]) for match in matches] != list(range(1, count + 1)):
        return None
    return "\n".join(lines[:-count]).rstrip(), Options([match[2].strip() for match in matches])
