"""Decides whether a hint may be served. Equivalence is the reward service's, so the two cannot disagree."""

import asyncio
import re
from collections.abc import Sequence

from hintrl_client import HintItem, HintrlError, RewardItem
from hintrl_services.hints.mentions import Mention, claimed_at, mentions
from hintrl_services.reward.grader import Grader, usable_gold
from hintrl_services.reward.spelling import normalise

MAX_CHARACTERS = 4000
MAX_GENERATED_WORDS = 30

_SENTENCE_BREAK = re.compile(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)(?<!\b[A-Z])[.!?][\"')]? +[A-Z]|\n|[。！？].")
_LEAK = "it states the answer"


def shape_objection(hint: str) -> str | None:
    """The extra rule for generated hints."""
    if _SENTENCE_BREAK.search(hint):
        return "it is more than one sentence"
    if (words := len(hint.split())) > MAX_GENERATED_WORDS:
        return f"it has {words} words, and the limit is {MAX_GENERATED_WORDS}"
    return None


class Screen:
    def __init__(self, grader: Grader) -> None:
        self._grader = grader

    async def objections(self, items: Sequence[HintItem]) -> list[str | HintrlError | None]:
        """For each hint: why it must not be served, the failure that kept it from being screened, or None."""
        found = await asyncio.to_thread(lambda: [_read(item) for item in items])
        suspects = [each if isinstance(each, list) else [] for each in found]
        equal = await self._equal_to_answer(items, suspects)
        # A value that the question holds is no secret, unless the hint calls it the result.
        doubtful = [bool(hits) and not any(hit.claimed for hit in hits) for hits, _ in equal]
        asked = await asyncio.to_thread(
            lambda: [
                mentions(item.question[:20_000]) if doubt else [] for item, doubt in zip(items, doubtful, strict=True)
            ]
        )
        in_question = await self._equal_to_answer(items, asked)

        objections: list[str | HintrlError | None] = []
        for each, (hits, statuses), (known, _) in zip(found, equal, in_question, strict=True):
            if isinstance(each, str):
                objections.append(each)
            elif hits and not known:
                objections.append(f"{_LEAK}, as {hits[0].value}")
            elif "error" in statuses:
                objections.append(HintrlError("the grader failed while screening the hint"))
            else:
                objections.append("it could not be screened in time" if statuses & {"timeout", "bad_gold"} else None)
        return objections

    async def _equal_to_answer(
        self, items: Sequence[HintItem], suspects: Sequence[Sequence[Mention]]
    ) -> list[tuple[list[Mention], set[str]]]:
        """For each item, those of its mentions that equal its answer, and the statuses of all comparisons."""
        pairs = [
            RewardItem(completion=f"\\boxed{{{mention.value}}}", answer=item.answer)
            for item, mentioned in zip(items, suspects, strict=True)
            for mention in mentioned
        ]
        verdicts = iter(await self._grader.grade(pairs))
        results = []
        for mentioned in suspects:
            statuses = [next(verdicts).status for _ in mentioned]
            results.append(
                (
                    [m for m, status in zip(mentioned, statuses, strict=True) if status == "correct"],
                    set(statuses),
                )
            )
        return results


def _read(item: HintItem) -> str | list[Mention]:
    """An objection that the text alone shows, or else the values to compare with the answer."""
    if not item.hint.strip():
        return "it is empty"
    if len(item.hint) > MAX_CHARACTERS:
        return f"it is longer than {MAX_CHARACTERS} characters"
    if not usable_gold(RewardItem(completion="", answer=item.answer)):
        return "its problem's answer cannot be graded"
    answer = re.sub(r"\\text\{([^{}]*)\}", r"\1", normalise(item.answer[:300])).strip()
    if re.fullmatch(r"\(?[A-J]\)?", answer):
        return f"{_LEAK}'s option" if _names_option(item, answer.strip("()")) else []
    if re.fullmatch(r"[^\W\d_]{2}[^\W\d_ ]*(?:[ -][^\W\d_]+)*", answer) and _says_word(item, answer):
        return f"{_LEAK}, as {answer}"
    return mentions(item.hint)


def _occurrences(phrase: str, text: str) -> list[int]:
    return [match.start() for match in re.finditer(rf"(?i)(?<!\w){re.escape(phrase)}(?!\w)", text)]


def _says_word(item: HintItem, word: str) -> bool:
    places = _occurrences(word, item.hint)
    if word.lower() in ("yes", "no", "true", "false"):
        return any(claimed_at(item.hint, at) or (re.match(r"\w+[,.:;!]", item.hint) and at == 0) for at in places)
    if _occurrences(word, item.question):
        return any(claimed_at(item.hint, at) or item.hint[:at].endswith((" is ", " be ")) for at in places)
    return bool(places)


def _names_option(item: HintItem, letter: str) -> bool:
    named = (
        rf"(?<!\w)\(?{letter}\)|(?i:\b(?:option|choice|letter|answer|pick|choose|select)(?: is|:)?) {letter}\b"
        rf"|\b{letter} is (?:the )?(?:correct|right|best|answer)|\\boxed\{{{letter}\}}|(?:^| is ){letter}\.?$"
    )
    option = re.search(rf"(?m)^[ \t]*\(?{letter}[.):][ \t]*(\S.*)$", item.question)
    words = option[1].rstrip(". ") if option else ""
    quoted = words and _occurrences(words, item.hint) and len(_occurrences(words, item.question)) == 1
    return bool(quoted or re.search(named, item.hint))
