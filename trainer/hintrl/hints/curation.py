"""The HINT paper's curation: keep a problem if a teacher solves it every time, and its shortest solution with it."""

import hashlib
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from hintrl.config.prompt_settings import PromptConfig
from hintrl.data.check import find_ungradable
from hintrl.data.overlap import deduplicate
from hintrl.records.problem import Problem
from hintrl.rollout.conversation import conversation
from hintrl.runtime.progress import Progress
from hintrl_client import HintrlError, ServiceError
from hintrl_client.concurrently import for_each_concurrently
from hintrl_client.grading import Grader
from hintrl_client.text import storable
from hintrl_services.hints.teacher import Message, Reply, Teacher

KEPT = "kept"
REFUSED = "the teacher refused the request"
_REQUEST_REJECTED = (400, 413, 422)


class ReplyCache:
    """Stores each of the teacher's replies under a hash of its request, so that nothing is paid for twice."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
        except (OSError, sqlite3.Error) as error:
            raise HintrlError(f"cannot keep the teacher's replies in {path}: {error}") from error
        self._execute("CREATE TABLE IF NOT EXISTS replies (request TEXT PRIMARY KEY, text TEXT, cut_off INTEGER)")

    def get(self, request: str) -> Reply | None:
        row = self._execute("SELECT text, cut_off FROM replies WHERE request = ?", request).fetchone()
        return Reply(row[0], bool(row[1])) if row else None

    def put(self, request: str, reply: Reply) -> None:
        self._execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?)", request, reply.text, reply.cut_off)

    def close(self) -> None:
        self._connection.close()

    def _execute(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._connection.execute(statement, values)
        except sqlite3.Error as error:
            raise HintrlError(f"cannot keep the teacher's replies in {self._path}: {error}") from error


@dataclass
class Curation:
    teacher: Teacher
    grader: Grader
    cache: ReplyCache
    samples: int
    max_tokens: int
    temperature: float
    prompt: PromptConfig
    counts: Counter[str] = field(default_factory=Counter)
    """The number of rows with each outcome."""
    refusals: list[str] = field(default_factory=list)

    async def run(self, rows: Sequence[Problem], concurrency: int, progress: Progress) -> list[Problem]:
        problems = deduplicate(rows)
        bad = {problem.identity for problem in await find_ungradable(problems, self.grader)}
        self.counts += {"a repeated row": len(rows) - len(problems), "its answer cannot be graded": len(bad)}
        # A question with two golds is asked once, and the teacher decides between them.
        by_question = defaultdict(list)
        for problem in problems:
            if problem.identity not in bad:
                by_question[problem.id].append(problem)
        solutions: dict[Hashable, str] = {}

        async def curate(variants: list[Problem]) -> None:
            replies = await self._replies(variants[0])
            for problem in variants:
                outcome = await self._outcome(problem, replies) if replies else REFUSED
                self.counts[outcome] += 1
                if outcome == KEPT:
                    solutions[problem.identity] = min((reply.text.strip() for reply in replies), key=len)
            progress.advance()

        progress.begin("solving", len(by_question))
        await for_each_concurrently(curate, by_question.values(), concurrency)
        return [replace(p, solution=solutions[p.identity]) for p in problems if p.identity in solutions]

    async def _replies(self, problem: Problem) -> list[Reply]:
        turns = conversation(self.prompt, problem)
        messages = [Message(role=role, content=content) for role, content in turns]
        # Stored replies to a lone question are keyed without its roles.
        texts = turns if problem.earlier_turns else [turn.content for turn in turns]
        replies = []
        for sample in range(self.samples):
            asked = (self.teacher.name, *texts, self.max_tokens, self.temperature, sample)
            request = hashlib.sha256(repr(asked).encode()).hexdigest()
            if (reply := self.cache.get(request)) is None:
                try:
                    reply = await self.teacher.reply(
                        messages, seed=int(request[:7], 16), max_tokens=self.max_tokens, temperature=self.temperature
                    )
                except ServiceError as error:
                    if error.status not in _REQUEST_REJECTED:
                        raise HintrlError(f"{error} Run the command again to continue.") from error
                    self.refusals.append(f"{problem.source}: {error}")
                    return []
                self.cache.put(request, reply := replace(reply, text=storable(reply.text)))
            replies.append(reply)
        return replies

    async def _outcome(self, problem: Problem, replies: Sequence[Reply]) -> str:
        if any(reply.cut_off for reply in replies):
            return "a solution was cut off by --max-tokens"
        verdicts = await self.grader.grade([(problem, reply.text) for reply in replies])
        statuses = [verdict.status for verdict in verdicts]
        if "error" in statuses:
            raise HintrlError(f"the grader failed on {problem.source}. Run the command again to continue.")
        if set(statuses) <= {"correct", "no_answer"}:
            lacking = "held no answer" if self.grader.reads_columns(problem) else "boxed no answer"
            return f"a solution {lacking}" if "no_answer" in statuses else KEPT
        return "some solutions were wrong" if "correct" in statuses else "no solution was right"
