"""Grades answers against golds: by the fast path where it can, then from the cache, and only then in a worker."""

import asyncio
import collections
import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from importlib.metadata import version
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge

from hintrl_client.text import storable
from hintrl_client.wire import Extraction, Kind, RewardItem, Verdict, VerdictStatus
from hintrl_services.common.cache import Cache, parse_cached
from hintrl_services.common.single_flight import SingleFlight
from hintrl_services.common.workers import OverLimitError, WorkerError, WorkerPool
from hintrl_services.reward import jobs, text
from hintrl_services.reward.choice import parse_choice
from hintrl_services.reward.copying import repeated_expressions
from hintrl_services.reward.extract import closing_brace, final_answer
from hintrl_services.reward.jobs import Job
from hintrl_services.reward.settings import GraderSettings

log = logging.getLogger(__name__)

_MAX_GOLD_CHARACTERS = 10_000
_FAST_PATH_CHARACTERS = 300
_REMEMBERED_CHARACTERS = 4000
_INLINE_CHARACTERS = 50_000
_FIRST_SLICE_SECONDS = 0.25
_SLOW_POOL_NICENESS = 5
_SEVERAL_PARTS = re.compile(r",(?!\d{3}(?!\d)|\\!|\})|;|\\pm|±|\b(?:and|or)\b")
_CACHEABLE = ("correct", "incorrect", "no_answer")


def grader_version() -> str:
    """Hashes this package's source and the libraries' versions, so that no verdict of another grader is reused."""
    sources = [path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    libraries = [version(name) for name in ("math-verify", "latex2sympy2_extended", "sympy", "mpmath")]
    return hashlib.sha256(repr([sources, libraries]).encode()).hexdigest()[:12]


def is_gradable(gold: str, kind: Kind = "math") -> bool:
    """Returns whether some answer could match the gold."""
    if kind == "text":
        return text.is_gradable(gold)
    if kind == "choice":
        return parse_choice(gold) is not None
    if len(gold) > _MAX_GOLD_CHARACTERS or not gold.replace("\\text", "").replace("\\boxed", "").strip("${} \t\r\n"):
        return False
    return closing_brace(gold + "}", 0) == len(gold)


def triage(item: RewardItem, extraction: Extraction) -> Verdict | Job:
    """Returns the verdict if it needs no worker, or else the worker's job. Its time is linear in the item's length."""
    gold, kind, question = item.answer, item.kind, item.question or ""
    if kind == "text":
        return text.grade_text(item.completion, gold)
    if len(gold) > _MAX_GOLD_CHARACTERS or (in_parts := _has_parts(gold, kind)) is None:
        return Verdict.of("bad_gold")
    if extraction == "math_verify" and kind == "math":
        return Job(extraction, gold, storable(item.completion))
    if (answer := final_answer(item.completion, in_parts=in_parts)) is None:
        return Verdict.of("no_answer")
    is_short = len(gold) + len(answer) + len(question) <= _REMEMBERED_CHARACTERS
    return (_remembered_outcome if is_short else _outcome)(gold, answer, kind, question)


@lru_cache(maxsize=1024)
def _has_parts(gold: str, kind: Kind) -> bool | None:
    """Returns whether the gold lists several values, or None if it cannot be graded."""
    return (kind == "math" and bool(_SEVERAL_PARTS.search(gold))) if is_gradable(gold, kind) else None


def _outcome(gold: str, answer: str, kind: Kind, question: str) -> Verdict | Job:
    answer = storable(answer)
    if kind == "choice":
        correct = parse_choice(answer, question) == parse_choice(gold)
    elif not (correct := answer == gold):
        job = Job("boxed", gold, answer)
        if question and quick_verdict(job) is not False:
            job = replace(job, repeated=repeated_expressions(storable(question), gold, answer))
        if (verdict := quick_verdict(job)) is None:
            return job
        correct = verdict
    return Verdict.of("correct" if correct else "incorrect", answer)


_remembered_outcome = lru_cache(maxsize=4096)(_outcome)  # a group's samples share a gold, and often an answer


def quick_verdict(job: Job) -> bool | None:
    """Returns whether a boxed answer is right, or None if it is long or needs algebra."""
    return _cached_verdict(job) if max(len(job.gold), len(job.text)) <= _FAST_PATH_CHARACTERS else None


_cached_verdict = lru_cache(maxsize=4096)(Job.is_correct)


class AnswerGrader:
    def __init__(self, settings: GraderSettings, cache: Cache, registry: CollectorRegistry) -> None:
        self._cache = cache
        self.version = grader_version()
        self._prefix = f"hintrl:verdict:{self.version}:"
        # Every job gets a short time slice first. Those that need more start again in a second pool, so that answers
        # that hang cannot hold up the rest.
        pool = partial(WorkerPool, settings.reward_workers, memory_mb=settings.reward_memory_mb, preload=jobs.PRELOAD)
        self._pools = [pool(deadline=min(_FIRST_SLICE_SECONDS, settings.reward_deadline))]
        if settings.reward_deadline > _FIRST_SLICE_SECONDS:
            self._pools.append(pool(deadline=settings.reward_deadline, niceness=_SLOW_POOL_NICENESS))
        self._queue = SingleFlight(self._compute, settings.max_queue, "answers")
        self._verdicts = Counter("hintrl_verdicts", "Verdicts given", ["status", "path"], registry=registry)
        queued = Gauge("hintrl_grader_queue", "Answers with or waiting for a worker", registry=registry)
        queued.set_function(lambda: len(self._queue.tasks))

    async def grade(self, items: Sequence[RewardItem], extraction: Extraction = "boxed") -> list[Verdict]:
        def triage_all() -> list[Verdict | Job]:
            return [triage(item, extraction) for item in items]

        small = sum(len(item.completion) + len(item.answer) for item in items) < _INLINE_CHARACTERS
        outcomes = triage_all() if small else await asyncio.to_thread(triage_all)
        keys = {job: self._key(job) for job in outcomes if isinstance(job, Job)}
        stored = zip(keys, await self._cache.get(list(keys.values())), strict=True)
        cached = {job: verdict for job, value in stored if (verdict := parse_cached(Verdict, value))}
        computed = await self._queue.run({key: job for job, key in keys.items() if job not in cached})
        known = {job: cached.get(job) or computed[key] for job, key in keys.items()}

        verdicts = [known[outcome] if isinstance(outcome, Job) else outcome for outcome in outcomes]
        labels = collections.Counter(
            (verdict.status, "fast" if outcome is verdict else "cache" if outcome in cached else "worker")
            for outcome, verdict in zip(outcomes, verdicts, strict=True)
        )
        for each, count in labels.items():
            self._verdicts.labels(*each).inc(count)
        return verdicts

    async def start(self) -> None:
        await self._run_within_limits(Job("boxed", "1", "1"))

    async def aclose(self) -> None:
        await self._queue.aclose()
        for pool in self._pools:
            pool.close()

    def _key(self, job: Job) -> str:
        return self._prefix + hashlib.sha256(repr(job).encode()).hexdigest()

    async def _compute(self, job: Job) -> Verdict:
        extracted = job.text if job.extraction == "boxed" else None
        try:
            result = await self._run_within_limits(job)
            status, extracted = result or (await self._timeout_status(job), extracted)
        except WorkerError as error:
            log.warning("could not grade an answer against the gold %.80r: %s", job.gold, error)
            status = "error"
        verdict = Verdict.of(status, extracted)
        if status in _CACHEABLE:
            await self._cache.put({self._key(job): verdict.model_dump_json()})
        return verdict

    async def _run_within_limits(self, job: Job) -> tuple[VerdictStatus, str | None] | None:
        for pool in self._pools:
            try:
                return await pool.run(jobs.grade, job)
            except OverLimitError:
                continue
        return None

    async def _timeout_status(self, job: Job) -> VerdictStatus:
        """Returns `timeout`, which is a 0, only if the answer is at fault and not a gold that hangs on any answer."""
        trivial = Job(job.extraction, job.gold, "1")
        return "timeout" if job != trivial and await self._run_within_limits(trivial) else "bad_gold"
