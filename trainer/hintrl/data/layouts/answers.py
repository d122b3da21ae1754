"""Finds the gold in an answer column, or at the end of a worked solution."""

import re

from hintrl.data.rows import RowError
from hintrl_services.reward.extract import last_box

_MARKED = re.compile(r"(?:^|\s)#### *([^#\s].*)\s*(?:\nThe answer is.*)?$")
_STATED = re.compile(r"(?:\\boxed +|\bThe answer is: *)([^\n$]+?)\.?\$?\.?$")
_PROSE = re.compile(r"(?:(?<![\\\w{])[A-Za-z]{2,}[,.:]? +(?:\S+ +){0,3}?){3}|\n")
_DAMAGED = re.compile(
    r"#(?:NAME\?|VALUE!|REF!|DIV/0!|N/A|NUM!|ERROR!|#+)"
    r"|\d\d?-(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)|\d{4}-\d\d-\d\d 00:00:00"
)


def gold_and_solution(answer: str, solution: str, *, has_answer_column: bool) -> tuple[str, str]:
    text = answer or solution
    if found := _extract_answer(text):
        gold, boxed = found
        worked = boxed if len(text) > len(gold) + 12 else ""  # a text that is little more than its box is no solution
        return _clean_gold(gold), solution if answer and solution else worked
    if answer:
        return _clean_gold(answer), solution
    if solution and not has_answer_column and not _PROSE.search(solution):
        return _clean_gold(solution), ""  # some sets call the answer `solution`
    raise RowError("it has no answer" + (", and its solution boxes none" if solution else ""))


def _extract_answer(text: str) -> tuple[str, str] | None:
    """Returns the answer that a worked solution ends in, and the solution with that answer boxed."""
    if "####" in text and (marked := _MARKED.search(text)):
        gold = re.sub(r"(?<=\d),(?=\d{3}\b)", "", marked[1].strip())
        working = re.sub(r"<<[^<>]*>>", "", text[: marked.start()]).strip()  # GSM8K's calculator marks
        return gold, f"{working}\nThe answer is \\boxed{{{gold}}}.".lstrip()
    if "box" in text and (gold := last_box(text) or ""):
        return gold, text
    if len(text) > 12 and (stated := _STATED.search(text)):
        return stated[1], f"{text}\n\\boxed{{{stated[1]}}}"
    return None


def _clean_gold(gold: str) -> str:
    if gold.isdecimal():
        return gold
    if _DAMAGED.fullmatch(gold):
        advice = "Format the column as text and enter it again"
        raise RowError(f"its answer {gold!r} was garbled by a spreadsheet. {advice}")
    gold = re.sub(r"^(-?[\d./]+) \([a-z]{3}[a-z ]*\)$", r"\1", gold)  # ASDiv's "9 (apples)"
    return re.sub(r"^\$([^$]+)\$$", r"\1", gold).strip()
