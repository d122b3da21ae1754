"""Parses multiple choice. Options are lettered from A and become part of the question, and the gold is a letter."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

from hintrl.data.layouts.cells import CellCleaner, parse_nested
from hintrl.data.layouts.columns import Layout, cell
from hintrl.data.rows import RowError

_LABEL = r"\(?([A-Za-z]|\d{1,2})[.):]"
_NUMBERED_LINE = re.compile(r"\(?(\d)[.):] +(.+)")


@dataclass(frozen=True)
class Options:
    texts: list[str]
    labels: list[str] | None = None
    """The file's own labels, if it has any."""
    first: int | None = None
    """The first number of columns such as `option1`. They are no labels, as an answer may be an option's text."""

    def append_to(self, stem: str) -> str:
        """Returns the question with the lettered options below it, unless it lists them already."""
        if all(text in stem for text in self.texts) and has_lettered_options(
            stem, ascii_uppercase[len(self.texts) - 1]
        ):
            return stem
        return stem + "\n\n" + "\n".join(f"{ascii_uppercase[i]}) {text}" for i, text in enumerate(self.texts))

    def index(self, gold: str) -> int | None:
        """Returns the gold's position, or None for a bare number: only the whole file shows what that counts from."""
        label = gold.strip("(). ").upper()
        if label in (labels := self.labels or list(ascii_uppercase[: len(self.texts)])):
            return labels.index(label)
        if gold.isascii() and gold.isdecimal():
            return None
        for texts in (self.texts, [f"{label}) {text}" for label, text in zip(labels, self.texts, strict=True)]):
            if gold in texts:
                return texts.index(gold)
        raise RowError(f"its answer {gold[:40]!r} is none of its {len(self.texts)} options")


def parse_options(row: Mapping[str, Any], layout: Layout, cleaner: CellCleaner) -> Options | None:
    value = layout.get(row, "options")
    if value is None and isinstance(question := parse_nested(cell(row, layout.question[-1])), dict):
        value = question.get("choices")
    if value is None and layout.option_columns:
        cells = {label: cell(row, path) for label, path in layout.option_columns.items()}
        value = {label: text for label, text in cells.items() if text not in (None, "")}
    if not (value := parse_nested(value)):
        return None
    if isinstance(value, str):  # MathQA's "a ) 38 , b ) 27"
        parts = re.split(r"(?:^|\s*[,;|\n]\s*)\(?([A-Ja-j]) ?[.)]\s*", value.strip())
        if len(parts) < 5 or parts[0]:
            raise RowError("its options are neither a list nor lettered, as in `A) 1, B) 2`")
        value = dict(zip(parts[1::2], parts[2::2], strict=True))
    labels: Any = None
    if isinstance(value, dict):
        labels, value = (value.get("label"), value["text"]) if "text" in value else (list(value), list(value.values()))
    elif isinstance(value, list) and all(isinstance(option, dict) for option in value):
        labels, value = [option.get("label") for option in value], [option.get("text") for option in value]
    if not isinstance(value, list) or not 2 <= len(value) <= len(ascii_uppercase):
        raise RowError("its options are not a list of 2 to 26")
    texts = [cleaner.text(text, "option") for text in value]
    if layout.option_columns and labels and str(labels[0]).isdecimal():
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
