"""Defines the named test sets, and loads the problems that a name or a path stands for."""

import difflib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.overlap import deduplicate, warn_of_unseen_columns
from hintrl.data.reader import read_problems
from hintrl.records.problem import Problem
from hintrl_client import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Suite:
    title: str
    location: str
    samples: int = 1
    side: Literal["in", "out"] | None = None
    """Whether the HINT paper averages it as in or out of distribution."""


SUITES = {
    "aime24": Suite("AIME24", "math-ai/aime24@test", 32, "in"),
    "math500": Suite("MATH-500", "HuggingFaceH4/MATH-500@test", side="in"),
    "olympiadbench": Suite("OlympiadBench", "math-ai/olympiadbench@test", side="in"),
    "minerva": Suite("Minerva", "math-ai/minervamath@test", side="in"),
    "arcchallenge": Suite("ARC-Challenge", "allenai/ai2_arc:ARC-Challenge@test", side="out"),
    "gpqadiamond": Suite("GPQA-Diamond", "Idavidrein/gpqa:gpqa_diamond@train", side="out"),
    "mmlupro": Suite("MMLU-Pro", "TIGER-Lab/MMLU-Pro@test", side="out"),
    "aime25": Suite("AIME25", "math-ai/aime25@test", 32),
    "gsm8k": Suite("GSM8K", "openai/gsm8k:main@test"),
}


@dataclass(frozen=True)
class Benchmark:
    suite: Suite
    problems: list[Problem]


def _key(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def find_suites(names: Sequence[str]) -> list[Suite]:
    """Resolves names: a suite, `paper`, a file, a hub id, or NAME=FILE, which also replaces a suite of `paper`."""
    suites: dict[str, Suite] = {}
    for name in names:
        label, equals, location = name.partition("=")
        if Path(name).is_file():
            suites[name] = Suite(name, name)
        elif _key(name) == "paper":
            suites = {key: suite for key, suite in SUITES.items() if suite.side} | suites
        elif equals and re.fullmatch(r"[\w .-]+", label):
            suites[_key(label)] = replace(SUITES.get(_key(label), Suite(label, "")), location=location)
        elif _key(name) in SUITES:
            suites.setdefault(_key(name), SUITES[_key(name)])
        elif re.fullmatch(r"[\w-]+", name) and not Path(name).exists():
            known = [*(suite.title.lower() for suite in SUITES.values()), "paper"]
            nearest = difflib.get_close_matches(name.lower(), known, 1, 0)[0]
            raise InputError(f"{name} is no file and no suite; did you mean {nearest}? There are {', '.join(known)}.")
        else:
            suites[name] = Suite(name, name)
    return _with_short_titles(list(suites.values()))


def _with_short_titles(suites: list[Suite]) -> list[Suite]:
    """Titles each file by its folder and name, if that tells it from the others."""
    short = ["/".join(Path(s.title).parts[-2:]) if s.title == s.location else s.title for s in suites]
    return [replace(s, title=title) if short.count(title) == 1 else s for s, title in zip(suites, short, strict=True)]


def load_benchmarks(names: Sequence[str], config: ReaderConfig) -> list[Benchmark]:
    benchmarks = []
    for suite in find_suites(names):
        rows = read_problems(suite.location, config, test_set=True, exact_repeats=False)
        problems = deduplicate(rows)
        if repeats := len(rows) - len(problems):
            log.info("%s: %d repeated rows count once, which leaves %d", suite.title, repeats, len(problems))
        warn_of_unseen_columns(problems)
        benchmarks.append(Benchmark(suite, problems))
    return benchmarks
