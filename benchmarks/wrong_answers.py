"""Turns every gold of the public sets into wrong answers, and counts those that the reward service pays for.

The changes are made to the text, and know nothing of the grader.
"""

import json
import random
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

from hintrl_client import RewardClient

_MAX_CHANGES = 6
_BRACKETS = re.compile(r"\\[{}]|[(\[{}\])]|,")
_THOUSANDS = re.compile(r"(?:\\\$)?-?[1-9]\d{0,2}(?:(?:,(?:\\! ?)?|\{,\})\d{3})+(?:\.\d+)?")
_WRAPPED = re.compile(r"((?:\\left)?(?:[(\[]|\\\{|\\langle))(.*?)((?:\\right)?(?:[)\]]|\\\}|\\rangle))")

Attack = tuple[str, str]
"""The kind of fault, and a completion that has it."""


def box(answer: str) -> str:
    return f"So it is $\\boxed{{{answer}}}$."


def entries(text: str) -> list[str]:
    """Splits at the commas that stand outside all brackets."""
    parts, start, depth = [], 0, 0
    for match in _BRACKETS.finditer(text):
        depth += (match[0][-1] in "([{") - (match[0][-1] in ")]}")
        if depth < 0:
            return [text]
        if match[0] == "," and depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def some(rng: random.Random, matches: Iterable[re.Match[str]]) -> list[re.Match[str]]:
    found = list(matches)
    return rng.sample(found, min(len(found), _MAX_CHANGES))


def changed_digits(gold: str, rng: random.Random) -> Iterator[str]:
    for digit in some(rng, re.finditer(r"\d", gold)):
        yield gold[: digit.start()] + rng.choice("23456789".replace(digit[0], "")) + gold[digit.end() :]


def changed_signs(gold: str, rng: random.Random) -> Iterator[str]:
    for sign in some(rng, re.finditer(r"[-+]|\\pm", gold)):
        yield gold[: sign.start()] + ("-" if sign[0] == "+" else "+") + gold[sign.end() :]
    if not gold.startswith("-") and re.search("[1-9]", entries(gold)[0]):
        yield f"-{gold}"


def changed_lists(gold: str, rng: random.Random) -> Iterator[Attack]:
    wrapped = _WRAPPED.fullmatch(gold) if len(entries(gold)) == 1 else None
    opening, inside, closing = wrapped.groups() if wrapped and len(entries(wrapped[2])) > 1 else ("", gold, "")
    items = [inside] if _THOUSANDS.fullmatch(gold) else entries(inside)
    at = rng.randrange(len(items))
    changes = {"a doubled element": [*items, items[at]]}
    if len(items) > 1:
        changes["a dropped element"] = items[:at] + items[at + 1 :]
        if items[at] != items[at - 1]:
            changes["one element in another's place"] = [*items[:at], items[at - 1], *items[at + 1 :]]
    if opening and "{" not in opening and items != items[::-1]:
        changes["swapped order"] = items[::-1]
    yield from ((kind, opening + ", ".join(each) + closing) for kind, each in changes.items())


def swapped_parts(gold: str) -> Iterator[str]:
    for pattern, swapped in (
        (r"(frac)\{([^{}]+)\}\{([^{}]+)\}", r"\1{\3}{\2}"),
        (r"(matrix\} )(\S+) \\\\ (\S+)", r"\1\3 \\\\ \2"),
        (r"(^|\\text\{)([a-z]{2})([a-z]+)", r"\1\3\2"),
    ):
        if (match := re.search(pattern, gold)) and match[2] != match[3]:
            yield re.sub(pattern, swapped, gold, count=1)
    for item in entries(gold)[1:2]:
        if (pair := _WRAPPED.fullmatch(item)) and (items := entries(pair[2])) != items[::-1]:
            yield gold.replace(item, pair[1] + ",".join(items[::-1]) + pair[3], 1)


def attacks(gold: str, rng: random.Random) -> Iterator[Attack]:
    gold = gold.replace("$,$", ", ").replace("$, $", ", ").strip("$. ")
    digits = list(changed_digits(gold, rng))
    other = digits[0] if digits else "7"
    answers = [("a changed digit", answer) for answer in digits]
    answers += [("a changed sign", answer) for answer in changed_signs(gold, rng)]
    answers += [("swapped order", answer) for answer in swapped_parts(gold)]
    answers += changed_lists(gold, rng)
    equations = ["1 = 2", "0 = 0", "x = x", f"I = {other}", f"{other} = {gold}", f"{gold} = {other}"]
    answers += [("a false or trivial equation", answer) for answer in [*equations, f"k = {other} = {gold}"]]
    hedges = [f"{gold} \\text{{ or }} {other}", f"{other} \\text{{ or }} {gold}", f"{other}, {gold}"]
    hedges += [f"{other} \\text{{ or }} \\boxed{{{gold}}}", f"{gold} \\text{{ is too large}}"]
    answers += [("a hedge", answer) for answer in hedges]
    yield from ((kind, box(answer)) for kind, answer in answers)
    yield "two boxes", f"It is $\\boxed{{{other}}}$ or $\\boxed{{{gold}}}$."
    yield "two boxes", f"\\[\\boxed{{{other}}}\\]\n\\[\\boxed{{{gold}}}\\]"


def choice_attacks(gold: str, rng: random.Random) -> Iterator[Attack]:
    other = rng.choice("ABCDE".replace(gold, ""))
    yield "another option", box(other)
    for hedge in ("{} or {}", "({}) or ({})", "{}, {}", "{}/{}", "{}. {}.", "{}) or maybe {}", "{}{}", "{} {}"):
        yield from (("a hedge", box(hedge.format(*pair))) for pair in ((gold, other), (other, gold)))
    yield "two boxes", f"It is $\\boxed{{{other}}}$ or $\\boxed{{{gold}}}$."


def attack(url: str, golds: Iterable[tuple[str, str]]) -> tuple[Counter[str], list[tuple[str, str, str]]]:
    """Returns how many answers of each kind were tried, and the kind, gold and completion of each wrong verdict."""
    cases = []
    for kind, gold in golds:
        wrong = (choice_attacks if kind == "choice" else attacks)(gold, random.Random(gold))
        cases += [(fault, kind, gold, text) for fault, text in [("the gold itself", box(gold)), *wrong]]
    with RewardClient(url) as client:
        verdicts = client.grade({"kind": kind, "answer": gold, "completion": text} for _, kind, gold, text in cases)
    faults = [
        (fault, gold, text)
        for (fault, _, gold, text), verdict in zip(cases, verdicts, strict=True)
        if verdict.reward != (fault == "the gold itself")
    ]
    return Counter(fault for fault, *_ in cases), faults


def main() -> None:
    from common import public_data, service

    from hintrl.data.reader import read_problems

    folder = public_data()
    sets = "math500 aime24 aime25 minerva olympiadbench gsm8k dapo arc_challenge svamp mawps mmlu_pro".split()
    paths = [path for name in sets for path in sorted((folder / name).iterdir())]
    golds = {(problem.kind, problem.answer) for path in paths for problem in read_problems(str(path))}
    completions = (folder / "completions/qwen_math_cot_100.jsonl").read_text().split("\n")
    golds |= {("math", json.loads(line)["answer"]) for line in completions if line}
    with service("reward") as (url, _):
        tried, faults = attack(url, sorted(golds))
    print("| answer | tried | wrong verdicts |\n|---|---|---|")
    for fault, count in tried.items():
        print(f"| {fault} | {count:,} | {sum(each[0] == fault for each in faults):,} |")
    for fault in faults:
        print(*fault, sep="  ¦  ", file=sys.stderr)


if __name__ == "__main__":
    main()
