"""Finds problems that can be read and graded, but that would teach the wrong thing."""

import builtins
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hintrl.data.layouts.choices import text_index
from hintrl.data.layouts.lettered import split_lettered
from hintrl.records.columns import normalise
from hintrl.records.problem import Problem
from hintrl_services.reward.text import fold

_LATEX_TEXT = re.compile(r"\\(?:text[a-z]*|mbox|mathrm|operatorname) ?\{[^{}]*\}|\\[A-Za-z]+")
_WORD = re.compile(r"(?<![^\W\d_])[^\W\d_]{2,}+(?=[ ,.:;\n]|$)")
_SENTENCE = re.compile(
    r"(?i)\b(?:answer is|so the|therefore|thus|hence|because|we (?:get|have|find)|there (?:is|are))\b"
)
_TWO_SENTENCES = re.compile(r"[\w)][.!?] [A-Z]")
# Chinese or Japanese clauses, or lines of sums that end in their result.
_WORKING = re.compile(
    r"[\u3040-\u9fff][^，。]{0,40}，[^。]{0,200}(?:所以|因此|答案|故|答え)|\d ?= ?-?[\d.,/]+ ?\n-?[\d.,/]+$"
)
_PROSE_WORDS = 8
_LONGEST_TEXT_ANSWER = 20
"""In words. A name or a title may be longer than any formula's words."""

_RIVAL_FORMATS = (
    r"</?(?:ans|answer|final|final_answer|solution|result|output)>|\[/?answer\]",
    r"\b(?:put|wrap|enclose|place|write|give|surround)\b[^.\n]{0,20}\b(?:answer|result)\b[^.\n]{0,20}"
    r"(?:\[\[|<<|```|\b(?:asterisks|backticks|tags|(?:double|square|curly) (?:square )?(?:brackets|braces))\b)",
    r"\b(?:answer|response|reply) (?:must|should) (?:start|begin|end) with\b|\b(?:return|give) an? json\b",
    r"""(?:after|with|following|by|form|format|as)[ :]{1,3}["'`“]?####""",
    r"answer(?: is)? ?[:=]? ?\(?(?:(?-i:\$[A-Z]{3,}+)(?!\$)|<[a-z ]{3,30}>|\[[a-z ]{3,30}\])",
    r"""(?:with|form|format|after|say|saying|write|writing|prefix|line)[ :\n]{1,3}["'`“*]{1,2}"""
    r"(?:so,? |therefore,? )?(?:the )?(?:final |correct )?answer(?: is\b|:)",
    r"\b(?:last|final) line of your (?:response|answer|reply|output)\b",
    r"\b(?:answer|respond|reply|response|output)\b[^.\n]{0,30}\b(?:in|as) (?:an? )?(?:valid )?(?:json|xml|yaml)\b",
    r"\b(?:answer|respond|reply|output)(?: with)? (?:only|just)(?: with)? (?:the|a) (?:\w+ )?(?:letter|number|answer)",
    r"\b(?:do not|don't|without) (?:use |using )?\\boxed",
    r"(?m:^(?:assistant|### ?response):)|<\|(?:im_start|start_header_id|user|assistant)\|>|\[/?inst\]",
)
_RIVAL_FORMAT = re.compile("|".join(_RIVAL_FORMATS), re.IGNORECASE)

_PICTURE = r"(?:figure|diagram|picture|image|photo(?:graph)?|illustration|drawing|chart|graph|plot|map)"
_PICTURE_MARKUP = re.compile(r"(?i)<(?:image|img)[\w ]{0,9}[> ]|!\[[^\]\n]{0,80}\]\(|\\includegraphics|\[img[\] ]|如图")
_PICTURE_FILE = re.compile(r"(?i)\w\.(?:png|jpe?g|gif|webp)\b(?! files?\b)")
_PICTURE_WORDS = re.compile(
    rf"(?i)\b(?:(?:shown|pictured|depicted|illustrated|marked|given) (?:\w+ )?in (?:the )?(?:\w+ )?{_PICTURE}"
    rf"|(?:see|refer to|look at) (?:the )?{_PICTURE}|(?:adjoining|accompanying|attached) {_PICTURE}"
    r"|(?:in|from) (?:the|this) (?:(?:figure|diagram)\b(?! formed| bounded)|(?:picture|image|photo)[,?])"
    rf"|{_PICTURE} (?:above|below|shown|(?:on|to|at) the (?:right|left))|(?:the|this) {_PICTURE} shows"
    rf"|according to the {_PICTURE}|as (?:shown|pictured)(?: (?:at|on the|to the) (?:right|left))?[,.]"
    r"|the shaded (?:region|area|part)|the (?:triangle|circle|rectangle|square|shape|solid|polygon|grid) shown"
    r"|fig(?:ure|\.) ?\d)"
)
_DRAWN = re.compile(r"\[asy\]|\\begin\{(?:tikzpicture|picture|tabular|array|asy)\}|<svg|\bdraw ?\(|\|.*\|.*\n.*\|.*\|")
_PICTURE_COLUMN = re.compile(r"(?:decoded)?(?:image|img|picture|figure|diagram|photo)s?(?:path|url|file|name|id|\d+)?")

_MONTH = "(?:Jan|Feb|Mar|Mrz|Apr|May|Mai|Jun|Jul|Aug|Sep|Oct|Okt|Nov|Dec|Dez)"
_SPREADSHEET_ANSWERS = {
    r"-?\d(?:[.,]\d+)?E\+(?:0[7-9]|[1-9]\d)": "may have been rounded to what the cell showed",
    r"\d[\d,.]*-|(?:[$€£] *)?\([$€£]?(?:\d+(?:\.\d+)?|\d{1,3}(?:,\d{3})+\.\d+)\)"
    r"|(?:[$€£] *\(|\([$€£])\d{1,3}(?:,\d{3})+\)": "may be an accountant's negative number",
    rf"\d\d?([/.-])\d\d?\1(?:19|20)\d\d|\d{{4}}-\d\d-\d\d|{_MONTH}-\d\d|\d\d?(?:-|\. ?){_MONTH}(?:-\d+)?"
    r"|\d\d?:\d\d:00(?: [AP]M)?": "may be a fraction or a ratio that became a date or a time",
    r"=[A-Z\d(][^=]*": "is a formula",
    r"'-?[\d./]+": "has kept the apostrophe that marks text",
    r"nan|NaN|null|NULL|N/A|<NA>|TBD|TODO|\?+|-+": "may stand for an empty cell",
}
_SPREADSHEET_ERROR = re.compile(r"#(?:NAME\?|VALUE!|REF!|DIV/0!|N/A|NUM!|ERROR!)")
_ASKS_FOR_TIME = re.compile(r"(?i)\b(?:date|day|time|when)\b")
_SUMMARY_ROW = re.compile(
    r"(?i)(?:grand |sub-?)?(?:totals?|sum|average|mean|count|summe|gesamt|somme|totaal|totale|итого|合计|总计)"
    r"(?: rows| problems| questions| \(\d+[\w ]{0,20}\))?\W{0,2}"
)
_MOJIBAKE = re.compile("\ufffd|â€|Ã[\xa1-\xbf—]|Â[\xa0-\xbf]|â[ˆ‰][^\x00-\x7f]")

_ASSERTED_CALL = re.compile(r"(?m)^assert[ (]+(?:not )?(?:(?:set|sorted|list|abs|round)\()?([A-Za-z_]\w*+)\(")
_DEFINED = re.compile(r"(?m)^(?:def |class |(?=\w++ ?=))(\w+)")
_IMPORT = re.compile(r"(?m)^(?:from \S+ )?import (.+)")

_MIN_COPIED = 3
_COPIED_SHARE = 0.9


@dataclass(frozen=True)
class Suspicion:
    heading: str
    find: Callable[[Problem], str | None]
    """Returns what is suspect about a problem, if anything."""


def _compares_answers(problem: Problem) -> bool:
    """Returns whether its grader takes an answer from the response and compares it with the gold."""
    return problem.kind != "code" and not problem.has_own_grader


def _prose(problem: Problem) -> str | None:
    if not _compares_answers(problem):
        return None
    text = _LATEX_TEXT.sub(" ", problem.answer[:2000])
    words = len(_WORD.findall(text))
    if problem.kind == "text":
        is_worked = "\\boxed" in problem.answer or (words >= 3 and re.search(r"\banswer is\b|\n####", text))
        return problem.answer if words > _LONGEST_TEXT_ANSWER or is_worked else None
    has_sentences = words >= 3 and ("\n" in text or _SENTENCE.search(text) or _TWO_SENTENCES.search(text))
    return problem.answer if words >= _PROSE_WORDS or has_sentences or _WORKING.search(text) else None


def _rival_format(problem: Problem) -> str | None:
    if not _compares_answers(problem):
        return None
    for text in (*(text for role, text in problem.earlier_turns if role != "assistant"), problem.question):
        for found in _RIVAL_FORMAT.finditer(text):
            start, end = found.span()
            if problem.kind == "text" and "<answer>" in text[max(0, start - 60) : end + 60]:  # its grader reads those
                continue
            if "\\boxed" not in text[max(0, start - 10) : start] + text[end : end + 60]:
                return _around(found)
    return None


def _missing_picture(problem: Problem) -> str | None:
    text = problem.statement
    if problem.kind == "code":  # which may well be about markup, graphs and files of pictures
        return None
    if found := _PICTURE_MARKUP.search(text):
        return _around(found)
    for name, value in problem.extra.items():
        is_empty = not value or str(value).lower() in ("nan", "none", "no", "false", "[]")
        is_file = isinstance(value, str) and _PICTURE_FILE.fullmatch(value, max(0, value.rfind(".") - 1))
        if is_file or (not is_empty and _PICTURE_COLUMN.fullmatch(normalise(name))):
            return f"its column {name} is {str(value)[:60]}"
    found = _PICTURE_FILE.search(text) or _PICTURE_WORDS.search(text)
    return _around(found) if found and not _DRAWN.search(text[:10_000]) else None


def spreadsheet_damage(problem: Problem) -> str | None:
    """Returns the sign that a spreadsheet has added the row or changed its answer, if there is one."""
    if _SUMMARY_ROW.fullmatch(problem.question) and re.search(r"\d|^$", problem.answer):
        return f"{problem.question!r} looks like a row that sums up the sheet"
    if not problem.answer and re.fullmatch(r"[-`~=_*]{3,40}", problem.question):
        return f"{problem.question!r} looks like a line that ends the table"
    if problem.kind != "math" and _SPREADSHEET_ERROR.fullmatch(problem.answer):  # in maths, the row is broken
        return f"its answer {problem.answer} is a spreadsheet's error"
    if problem.answer.isdecimal() or problem.kind != "math" or problem.has_own_grader or len(problem.answer) > 100:
        return None
    for pattern, cause in _SPREADSHEET_ANSWERS.items():
        if re.fullmatch(pattern, problem.answer) and not ("date" in cause and _ASKS_FOR_TIME.search(problem.question)):
            return f"its answer {problem.answer} {cause}"
    return None


def _garbled(problem: Problem) -> str | None:
    found = _MOJIBAKE.search(problem.statement) or _MOJIBAKE.search(problem.answer)
    return _around(found) if found else None


def _options_without_letter(problem: Problem) -> str | None:
    lettered = split_lettered(problem.question) if problem.kind == "math" and not problem.has_own_grader else None
    if lettered and len(lettered[1]) > 2 and (index := text_index(problem.answer, lettered[1])) is not None:
        return f"its answer is {problem.answer}, so the letter {chr(ord('A') + index)} is marked wrong"
    return None


def _unknown_kind(problem: Problem) -> str | None:
    kinds = (str(value) for name, value in problem.extra.items() if normalise(name) == "kind" and value)
    is_moot = problem.has_own_grader
    return None if is_moot else next((f"{kind!r} is graded as {problem.kind}" for kind in kinds), None)


def _untold_name(problem: Problem) -> str | None:
    """Finds a test's call of a function that neither the tests define nor the question names."""
    tests = problem.extra.get("tests") if problem.kind == "code" else None
    if not isinstance(tests, list):
        return None
    source = "\n".join(each for each in (problem.extra.get("setup"), *tests) if isinstance(each, str))[:100_000]
    told = {*re.findall(r"\w+", problem.statement), *_DEFINED.findall(source), *dir(builtins), "candidate"}
    told.update(*(re.findall(r"\w+", line) for line in _IMPORT.findall(source)))
    name = next((name for name in _ASSERTED_CALL.findall(source) if name not in told), None)
    return name and f"its tests call {name}"


def _around(found: re.Match[str]) -> str:
    return found.string[max(0, found.start() - 40) : found.end() + 40]


SUSPICIONS = {
    "prose": Suspicion("answers that are prose, such as a worked solution", _prose),
    "instructions": Suspicion("questions that ask for another answer format than a box", _rival_format),
    "pictures": Suspicion("questions that may need a picture, which the model does not get", _missing_picture),
    "spreadsheet": Suspicion("rows that a spreadsheet may have changed or added", spreadsheet_damage),
    "garbled": Suspicion("text that was once read in the wrong encoding", _garbled),
    "options": Suspicion("questions with lettered options whose answer is no letter", _options_without_letter),
    "names": Suspicion("code whose tests call a function that the question does not name", _untold_name),
    "kinds": Suspicion("rows of an unknown kind", _unknown_kind),
}


def copyable(problems: Sequence[Problem]) -> list[Problem]:
    """Returns the problems whose answer stands in their question, if that is so of nearly all: copying would pay."""
    open_ended = [problem for problem in problems if problem.kind != "choice" and _compares_answers(problem)]
    found = list(filter(_is_copyable, open_ended))
    return found if len(found) >= max(_MIN_COPIED, _COPIED_SHARE * len(open_ended)) else []


def _is_copyable(problem: Problem) -> bool:
    answer, text = problem.answer, problem.statement
    if problem.kind == "text":  # to find the right words in a passage is a task
        return fold(answer) == fold(text)
    if len(answer) > 200:
        return answer in text
    return answer in text and bool(re.search(rf"(?<!\w)(?<!\d[.,/]){re.escape(answer)}(?!\w|[.,/]\d)", text))
