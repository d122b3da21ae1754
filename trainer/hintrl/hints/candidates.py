"""Where a problem's candidate hints come from: files, and models that write them."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from hintrl.config.settings import ReaderConfig
from hintrl.data.reader import read_problems
from hintrl.records.problem import Problem
from hintrl.runtime.concurrently import concurrently
from hintrl_client import AsyncHintClient, HintItem, HintQuery, InputError
from hintrl_services.hints.screen import shape_objection
from hintrl_services.hints.teacher import Teacher
from hintrl_services.hints.template import Template, read_hint

log = logging.getLogger(__name__)

Listed = dict[tuple[str, str], list[str]]
"""By problem and answer."""


def read_candidates(files: Sequence[str], reading: ReaderConfig) -> Listed:
    """Repeated rows and lists of hints both give several."""
    listed: Listed = defaultdict(list)
    for file in files:
        if not (hinted := [p for p in read_problems(file, reading, test_set=True) if p.hint]):
            raise InputError(f"{file} has no hints. They go in a column `hint`.")
        for problem in hinted:
            listed[problem.id, problem.answer] += problem.hints
    return dict(listed)


@dataclass
class HintWriter:
    teacher: Teacher
    count: int
    max_tokens: int
    temperature: float
    turns: asyncio.Semaphore
    template: str | None = None

    async def write(self, problem: Problem, seed: int) -> list[str]:
        query = HintQuery(question=problem.question, answer=problem.answer, solution=problem.solution)
        messages = Template.for_query(query, self.template).messages(query)

        async def one(number: int) -> str | None:
            own = int(problem.id[:7], 16) + (seed % 1000 + 1) * 1000 + number  # apart from the hint service's seeds
            async with self.turns:
                reply = await self.teacher.reply(
                    messages, seed=own, max_tokens=self.max_tokens, temperature=self.temperature
                )
            hint, fault = read_hint(reply, self.max_tokens)
            return None if fault or shape_objection(hint) else hint

        return list(filter(None, await concurrently(map(one, range(self.count)))))


@dataclass
class Candidates:
    listed: Listed
    writers: Sequence[HintWriter]
    store: AsyncHintClient
    seed: int
    leaks: int = field(default=0, init=False)

    async def of(self, problem: Problem, current: str | None) -> list[str]:
        """The current hint comes first. One that gives the answer away is no candidate, however well it would do."""
        (stored,) = await self.store.lookup(
            [HintQuery(question=problem.question, answer=problem.answer)], generate=False
        )
        written = await concurrently(writer.write(problem, self.seed) for writer in self.writers)
        found = [
            current,
            stored.hint,
            *self.listed.get((problem.id, problem.answer), ()),
            *(text for own in written for text in own),
        ]
        texts = list(dict.fromkeys(filter(None, found)))
        reasons = await self.store.screen(
            [HintItem(question=problem.question, answer=problem.answer, hint=t) for t in texts]
        )
        self.leaks += sum(map(bool, reasons))
        return [text for text, reason in zip(texts, reasons, strict=True) if not reason]
