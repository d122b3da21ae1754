"""Finds an answer in words in a hint."""

import re

from hintrl_services.hints.mentions import stated_as_result
from hintrl_services.reward.text import fold

_LETTER = r"[^\W\u0e00-\u0eff\u2e80-\ud7ff]"  # but for the scripts that put no space after a word
# These occur in any sentence, so only a hint that points at one gives it away.
_COMMON = frozenset("the an of to in on at is are be it and or not as by for with that this".split())
_MAX_SPELT = 40


def occurrences(phrase: str, text: str) -> list[int]:
    pattern = rf"(?i)(?<![\w/.]){re.escape(phrase)}s?(?![\w/]|\.\d)"
    return [match.start() for match in re.finditer(pattern, text)] if phrase else []


def says_word(hint: str, question: str, word: str) -> bool:
    """A word that the question has too leaks only if the hint gives it as the result."""
    places = occurrences(word, hint)
    if word.lower() in ("yes", "no", "true", "false"):
        return any(stated_as_result(hint, at) or (re.match(r"\w+[,.:;!]", hint) and at == 0) for at in places)
    if occurrences(word, question):
        return any(stated_as_result(hint, at) or hint[:at].endswith((" is ", " be ")) for at in places)
    return bool(places)


def says_text(hint: str, question: str, answer: str) -> bool:
    """Returns whether the hint has the answer as the kind `text` compares it, or spells it out."""
    hint, question, answer = (" ".join(fold(text).split()) for text in (hint, question, answer))
    if not answer or len(answer) > len(hint):
        return False
    word = re.escape(answer)
    if answer in _COMMON or (len(answer) == 1 and answer.isascii()):
        return bool(re.search(rf"""["'`“‘{{>]{word}["'`”’}}<]|(?:^|: | is | be | word | letter ){word}$""", hint))
    if not re.match(_LETTER, answer) and answer[0].isalpha():
        return answer in hint and answer not in question
    spelt = r"[-., ]{1,2}".join(map(re.escape, answer[:_MAX_SPELT]))
    if len(answer) > 2 and re.search(rf"(?<!\w){spelt}(?!\w)", hint) and not re.search(spelt, question):
        return True
    return says_word(re.sub("""["'`“‘*]""", "", hint) if answer.isalpha() else hint, question, answer)
