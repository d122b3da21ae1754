"""Gathers a problem's candidate hints from files, and from models that write them."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.leaks import require_screened, screen_hints
from hintrl.data.reader import read_problems
from hintrl.records.hint_requests import hint_query, stored_hint_query
from hintrl.records.problem import Problem
from hintrl_client import AsyncHintClient, InputError
from hintrl_client.concurrently import concurrently
from hintrl_client.grading import Grader
from hintrl_services.hints.screen import format_error
from hintrl_services.hints.settings import HintSettings
from hintrl_services.hints.teacher import Teacher
from hintrl_services.hints.template import TeacherPrompt, parse_hint

ListedHints = dict[tuple[str, str], list[str]]
"""Maps a problem id and an answer to the hints that files list for them."""


def read_candidates(files: Sequence[str], config: ReaderConfig) -> ListedHints:
    """Reads the files' hints. Repeated rows and lists of hints both give a problem several candidates."""
    listed: ListedHints = defaultdict(list)
    for file in files:
        if not (hinted := [p for p in read_problems(file, config, test_set=True) if p.hint]):
            raise InputError(f"{file} has no hints. They go in a column `hint`.")
        for problem in hinted:
            listed[problem.key] += problem.hints
    return dict(listed)


@dataclass
class HintWriter:
    """Has a model write `count` candidates for each problem, with at most `concurrency` requests at a time."""

    teacher: Teacher
    count: int
    max_tokens: int
    temperature: float
    concurrency: int
    template: str | None = None

    @classmethod
    def of_server(cls, teacher: Teacher, count: int, settings: HintSettings) -> "HintWriter":
        sampling = settings.teacher_max_tokens, settings.teacher_temperature
        return cls(teacher, count, *sampling, settings.teacher_concurrency, settings.teacher_template)

    @cached_property
    def _semaphore(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(self.concurrency)

    async def write(self, problem: Problem, seed: int) -> list[str]:
        query = hint_query(problem)
        messages = TeacherPrompt.for_query(query, self.template).messages(query)

        first_seed = int(problem.id[:7], 16) + (seed % 1000 + 1) * 1000  # apart from the hint service's seeds
        ask = partial(self.teacher.reply, messages, max_tokens=self.max_tokens, temperature=self.temperature)

        async def write_one(number: int) -> str | None:
            async with self._semaphore:
                reply = await ask(seed=first_seed + number)
            hint, fault = parse_hint(reply, self.max_tokens)
            return None if fault or format_error(hint) else hint

        return list(filter(None, await concurrently(map(write_one, range(self.count)))))


@dataclass
class Candidates:
    listed: ListedHints
    writers: Sequence[HintWriter]
    store: AsyncHintClient
    grader: Grader
    seed: int
    leaks: int = field(default=0, init=False)

    async def of(self, problem: Problem, current: str | None) -> list[str]:
        """Returns the candidates, the current hint first. One that leaks the answer is dropped, however good."""
        (stored,) = await self.store.lookup([stored_hint_query(problem)], generate=False)
        written = await concurrently(writer.write(problem, self.seed) for writer in self.writers)
        found = chain([current, stored.hint], self.listed.get(problem.key, ()), *written)
        texts = list(dict.fromkeys(filter(None, found)))
        reasons = await screen_hints([(problem, text) for text in texts], self.store.screen, self.grader)
        for reason in reasons:
            require_screened(problem, reason)
        self.leaks += sum(map(bool, reasons))
        return [text for text, reason in zip(texts, reasons, strict=True) if not reason]
