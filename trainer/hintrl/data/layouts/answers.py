"""Finds the gold in an answer column, or at the end of a worked solution."""

import re
from typing import Any

from hintrl.data.layouts.cells import CellCleaner, is_number, number_list, parse_nested
from hintrl.data.layouts.guesses import Guess
from hintrl.data.rows import RowError
from hintrl_services.reward.extract import last_box

_MARKED = re.compile(r"(?:^|\s)#### *([^#\s].*)\s*(?:\nThe answer is.*)?$")
_STATED = re.compile(r"(?:\\boxed +|\bThe answer is: *)([^\n$]+?)\.?\$?\.?$")
_ENDING = 2000
_NUMBER = re.compile(r"-?\$?[\d,./]*\d%?")
_WORKING = re.compile(r"[^\W\d_]{2}[,:]? \$?\w|\d ?[-+*/=] ?\d|[^\W\d_]{3}[.:]|[\u4e00-\u9fff]{2}")
_PROSE = re.compile(r"(?:(?<![\\\w{])[A-Za-z]{2,}[,.:]? +(?:\S+ +){0,3}?){3}|\n")
_DAMAGED = re.compile(
    r"#(?:NAME\?|VALUE!|REF!|DIV/0!|N/A|NUM!|ERROR!|#+)"
    r"|\d\d?-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)|\d{4}-\d\d-\d\d 00:00:00"
)
_WITH_UNIT = re.compile(r"(-?[\d./]+) \(([a-z]{3}[a-z ]*)\)")  # ASDiv's "9 (apples)"
_NO_UNIT = re.compile(r"(?:hundred|thousand|[mb]illion|trillion|dozen|mod(?:ulo)?|base|binary|negative|percent)\b")


class NoAnswer(RowError):
    """The row has no gold, which is no fault if a reward function grades it."""


def answer_text(value: Any, cleaner: CellCleaner) -> str:
    """Returns an answer cell's text. A list of numbers keeps its order, and any other list's items are joined."""
    value, items = _unwrapped(value)
    if items is None:
        return cleaner.text(value, "answer")
    if cleaner.reading > 1 and None in items and any(map(is_number, items)):
        raise RowError("its answer is a list of numbers in which one is null or NaN")
    if (len(items) > 1 or (items and isinstance(items[0], list))) and (ordered := number_list(items, cleaner)):
        if len(items) == 2 and not isinstance(items[0], list):  # [4, 9] would be an interval
            ordered = f"\\langle {ordered[1:-1]} \\rangle"
        cleaner.guesses[Guess.ORDERED_LIST] = ordered
        return ordered
    texts = [text for item in items if (text := cleaner.text(item, "answer"))]
    if len(texts) > 1:
        cleaner.guesses[Guess.SEVERAL_ANSWERS] = ", ".join(texts)
    return ", ".join(texts)


def solution_text(value: Any, cleaner: CellCleaner) -> str:
    """Returns a solution cell's text. Of a list, that is the first solution."""
    value, items = _unwrapped(value)
    texts = [cleaner.text(item, "solution") for item in ([value] if items is None else items)]
    return next(filter(None, texts), "")


def _unwrapped(value: Any) -> tuple[Any, list[Any] | None]:
    """Returns the value, taken out of verl's mapping, and its items if it is a list."""
    inner = parse_nested(value)
    if isinstance(inner, dict) and "ground_truth" in inner:
        inner = value = parse_nested(inner["ground_truth"])
    return value, inner if isinstance(inner, list) else None


def gold_and_solution(answer: str, solution: str, cleaner: CellCleaner, *, has_answer_column: bool) -> tuple[str, str]:
    text = answer or solution
    if found := _extract_answer(text, cleaner):
        gold, boxed = found
        worked = boxed if len(text) > len(gold) + 12 else ""  # a text that is little more than its box is no solution
        return _clean_gold(gold, cleaner), solution if answer and solution else worked
    if answer:
        return _clean_gold(answer, cleaner), solution
    if solution and not has_answer_column and not _PROSE.search(solution[:_ENDING]):
        return _clean_gold(solution, cleaner), ""  # some sets call the answer `solution`
    raise NoAnswer("it has no answer" + (", and its solution boxes none" if solution else ""))


def _extract_answer(text: str, cleaner: CellCleaner) -> tuple[str, str] | None:
    """Returns the answer that a worked solution ends in, and the solution with that answer boxed."""
    # The patterns are quadratic, and a final answer is short.
    ending = max(0, len(text) - _ENDING) if cleaner.reading > 1 else 0
    if "####" in text and (marked := _MARKED.search(text, ending)):
        gold = re.sub(r"(?<=\d),(?=\d{3}\b)", "", marked[1].strip())
        working = re.sub(r"<<[^<>]*>>", "", text[: marked.start()]).strip()  # GSM8K's calculator marks
        is_number = bool(_NUMBER.fullmatch(gold))
        # Hashes may also be part of a drawing, which has more of them, and neither words nor sums.
        if cleaner.reading == 1 or _WORKING.search(working) or (is_number and "#" not in working):
            if not is_number:
                cleaner.guesses[Guess.MARKED_TEXT] = gold
            return gold, f"{working}\nThe answer is \\boxed{{{gold}}}.".lstrip()
    if "box" in text and (gold := last_box(text) or ""):
        if text.count("\\boxed") > 1 and (earlier := last_box(text.rpartition("\\boxed")[0])) and earlier != gold:
            cleaner.guesses[Guess.LAST_BOX] = f"{gold} after {earlier}"
        return gold, text
    if len(text) > 12 and (stated := _STATED.search(text, ending)):
        return stated[1], f"{text}\n\\boxed{{{stated[1]}}}"
    return None


def _clean_gold(gold: str, cleaner: CellCleaner) -> str:
    if gold.isdecimal():
        return gold
    if _DAMAGED.fullmatch(gold):
        advice = "Format the column as text and enter it again"
        raise RowError(f"its answer {gold[:40]!r} was garbled by a spreadsheet. {advice}")
    if (with_unit := _WITH_UNIT.fullmatch(gold)) and (cleaner.reading == 1 or not _NO_UNIT.match(with_unit[2])):
        cleaner.guesses[Guess.UNIT] = gold
        return with_unit[1]
    return re.sub(r"^\$([^$]+)\$$", r"\1", gold).strip()
