"""The kind `text`: an answer in words, which must be the gold but for case, Unicode form and a final full stop."""

import re
import unicodedata

from hintrl_client.text import storable
from hintrl_client.wire import Verdict
from hintrl_services.reward.extract import after_thinking, last_box, offers_alternatives

MAX_CHARACTERS = 10_000
_FONT = re.compile(r"\\(?:text(?:bf|it|rm|tt|sf|normal)?|math(?:bf|it|rm|tt|sf)|mbox)\s*\{([^{}]*)\}")
_ESCAPED = re.compile(r"\\([ &%$#_{}])")


def fold(text: str) -> str:
    """Returns the form in which answers are compared."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).strip()
    return folded[:-1].rstrip() if folded.endswith((".", "。")) else folded


def is_gradable(gold: str) -> bool:
    return len(gold) <= MAX_CHARACTERS and bool(fold(gold))


def _last_answer_element(reply: str) -> str | None:
    before, closed, _ = reply.rpartition("</answer>")
    _, opened, content = before.rpartition("<answer>")
    return content.strip() if opened and closed else None


def _without_latex(boxed: str) -> str:
    """Returns the words of `\\text{New York}` or `AT\\&T`, as a box needs them written."""
    return _ESCAPED.sub(r"\1", _FONT.sub(r"\1", _FONT.sub(r"\1", boxed)))


def grade_text(completion: str, gold: str) -> Verdict:
    if not is_gradable(gold):
        return Verdict.of("bad_gold")
    reply = after_thinking(completion) or ""
    boxed = last_box(reply)
    if not (answer := boxed or _last_answer_element(reply)):
        return Verdict.of("no_answer")
    if len(answer) > 2 * MAX_CHARACTERS or (boxed and offers_alternatives(reply)):
        return Verdict.of("incorrect", storable(answer))
    readings = (answer, _without_latex(answer)) if boxed else (answer,)
    return Verdict.of("correct" if fold(gold) in map(fold, readings) else "incorrect", storable(answer))
