"""Finds a completion's final answer: the last complete box after its thinking, with any boxes that are joined to it."""

import re
from itertools import pairwise
from typing import NamedTuple

THINKING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "◁think▷": "◁/think▷",  # Kimi
    "[THINK]": "[/THINK]",  # Mistral
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|channel|>analysis": "<|channel|>final",  # gpt-oss
    "<|content_thinking|>": "<|content_text|>",  # Inkling
    "to=self<|message|>": "<|eom|>",  # Muse
}
"""Each family's mark that begins thinking, and the one after which the reply begins."""

# Two scans find that a long text has no mark but `<think>`, where a search for each would take 24.
_TAG = re.compile(r"<(?!think>)[/|a-z][a-zA-Z]{2}")
_BRACKETED_MARK = re.compile(r"\[/?THINK\]")

_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_FLAT_CONTENT = re.compile(r"[^{}\\]*+\}")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_BOX_OR_BRACE = re.compile(rf"{_BOX.pattern}|{_BRACE.pattern}", re.DOTALL)
_PLACEHOLDER = re.compile(r"(?:[\s.…?_~]|\\(?:[ ,;:!]|q?quad|[lc]?dots|(?:phantom|text)\{[\s.]*\}))*+")
_OPENING_FENCE = re.compile(r"(?<![`~])(`{3,}+|~{3,}+)[^`~]{0,80}$")

_OR = " \\text{ or } "
_MAX_GAP = 120
_MAX_JOINED = 64
_MARKUP = re.compile(r"\\(?:text(?:bf)?|q?quad|[ ,;!()\[\]\\])|[$*{}&]")
_NAME = re.compile(r"(?<![\w\\^+/-])(\\?[a-zA-Z]+(?:_ ?\w+)?(?:\(\w\))?) ?= ?$")
_HEDGE = "or|alternatively|otherwise|else|possibly|maybe|perhaps"
_ONLY_JOINS = re.compile(rf"(?:[\s,;/]|\b(?:and|also|{_HEDGE})\b|[或和])*")
_OFFERS_ANOTHER = re.compile(rf"^[\s,;.(]*(?:{_HEDGE})\b|\bor(?: (?:{_HEDGE}|even))?$")
_CORRECTS = re.compile(r"\b(?:rather|wait|actually|slip|wrong|mistake|error|correct\w*|sorry|equivalently)\b")
_NEXT_PART = re.compile(r"[^.\n]*?(?:\band\b|[,;])[^.\n]*|(?s:.*)\n\W*(?:[-•]|\(?(?:\d|[a-h]|i+)[.)])\s[^\n]*")


class _Box(NamedTuple):
    start: int
    end: int
    content: str


def after_thinking(completion: str) -> str | None:
    """Returns the text after the last end of thinking, or None if the thinking has begun again or never ended."""
    reply = completion.rpartition("</think>")[2]
    if not _TAG.search(reply) and not _BRACKETED_MARK.search(reply) and "◁" not in reply:
        return None if "<think>" in reply else reply
    for ending in THINKING_MARKS.values():
        reply = reply.rpartition(ending)[2]
    return None if any(beginning in reply for beginning in THINKING_MARKS) else reply


def closing_brace(text: str, start: int, end: int | None = None) -> int | None:
    """Returns the index of the brace that closes the group starting at `start`. Escaped braces do not count."""
    depth = 1
    for match in _BRACE.finditer(text, start, len(text) if end is None else end):
        depth += {"{": 1, "}": -1}.get(match[0], 0)
        if depth == 0:
            return match.start()
    return None


def _boxes(text: str) -> list[_Box]:
    """Returns the complete boxes that hold something and are in no other, in one pass over the text."""
    spans: list[tuple[int, int, int]] = []
    position = 0
    while (found := text.find("box", position)) >= 0:
        position = found + 3
        if not (first := _BOX.match(text, max(0, found - 1)) or _BOX.match(text, max(0, found - 2))):
            continue
        if flat := _FLAT_CONTENT.match(text, first.end()):  # as most are
            spans.append((first.start(), first.end(), position := flat.end()))
            continue
        opened: list[re.Match[str]] = []
        for token in _BOX_OR_BRACE.finditer(text, first.start()):
            position = token.end()
            if token[0] == "}":
                if (opening := opened.pop())[0] != "{":
                    while spans and spans[-1][0] > opening.start():
                        spans.pop()
                    spans.append((opening.start(), opening.end(), token.end()))
                if not opened:
                    break
            elif token[0] != "\\{" and token[0].endswith("{"):
                opened.append(token)
    boxes = [_Box(start, end, text[inside : end - 1].strip()) for start, inside, end in spans]
    return [box for box in boxes if not _PLACEHOLDER.fullmatch(box.content)]


def _unwrapped(content: str) -> str:
    """Returns the 7 of `\\boxed{7}`, which a box may hold in turn."""
    if (inner := _BOX.match(content)) and closing_brace(content, inner.end()) == len(content) - 1:
        return content[inner.end() : -1].strip()
    return content


def last_box(text: str) -> str | None:
    """Returns the content of the last complete box that is not empty."""
    boxes = _boxes(text)
    return _unwrapped(boxes[-1].content) if boxes else None


def _plain(text: str) -> str:
    return _MARKUP.sub(" ", text).strip(" ")


def _joiner(gap: str, in_parts: bool) -> str | None:
    """Returns what joins the boxes on either side of the text, or None if the second stands alone."""
    if len(gap) > _MAX_GAP:
        return None
    plain = _plain(gap)
    if plain.strip() in ("=", "\\approx"):
        return f" {plain.strip()} "
    words = _NAME.sub("", plain).lower().rstrip()
    if _CORRECTS.search(words):
        return None
    if _ONLY_JOINS.fullmatch(words):
        return _OR if re.search(f"{_HEDGE}|/|或", words) else ", " if words.strip() else "; "
    if _OFFERS_ANOTHER.search(words):
        return _OR
    return ", " if in_parts and _NEXT_PART.fullmatch(words) else None


def offers_alternatives(reply: str) -> bool:
    """Returns whether the last two boxes differ and are joined by a word such as "or"."""
    if len(boxes := _boxes(reply)) < 2 or boxes[-2].content.casefold() == boxes[-1].content.casefold():
        return False
    return _joiner(reply[boxes[-2].end : boxes[-1].start], in_parts=False) == _OR


def final_answer(completion: str, *, in_parts: bool = False) -> str | None:
    """Returns the last box's content, or that of the last boxes as one list if they are offered together.

    If the answer comes `in_parts`, boxes also count together when they share a sentence or a numbered list.
    """
    if not (reply := after_thinking(completion)) or not (boxes := _boxes(reply)):
        return None
    if len(boxes) == 1:
        return _unwrapped(boxes[0].content)
    joiners, is_part = [], in_parts and "," not in boxes[-1].content
    for later, earlier in pairwise(reversed(boxes[-_MAX_JOINED:])):
        if not (joiner := _joiner(reply[earlier.end : later.start], is_part)):
            break
        joiners.append(joiner)
    joined = boxes[-len(joiners) - 1 :]
    is_double_root = is_part and set(joiners) == {", "}
    if len({box.content for box in joined}) == 1 and not is_double_root:
        return _unwrapped(boxes[-1].content)
    answer = ""
    for box, joiner in zip(joined, ["", *reversed(joiners)], strict=True):
        name = _NAME.search(_plain(reply[max(0, box.start - 30) : box.start]))
        answer += joiner + (f"{name[1]} = " if name else "") + box.content
    return answer


def last_code_block(completion: str) -> str | None:
    """Returns the content of the last complete fenced block after the thinking, less the fence's indentation."""
    block = fence = None
    lines: list[str] = []
    indentation = 0
    for line in (after_thinking(completion) or "").replace("\r\n", "\n").split("\n"):
        if fence is None:
            if (opening := _OPENING_FENCE.search(line)) and line.find(opening[1]) == opening.start():
                fence, lines, indentation = opening[1], [], len(line) - len(line.lstrip())
            continue
        line = line[min(indentation, len(line) - len(line.lstrip())) :]
        if (text := line.rstrip()).endswith(fence):
            code = text.rstrip(fence[0])
            block, fence = "\n".join([*lines, code] if code.strip() else lines), None
        else:
            lines.append(line)
    return block if block and block.strip() else None
