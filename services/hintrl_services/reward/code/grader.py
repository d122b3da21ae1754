"""Grades batches of `code` items: from the cache, or else in a queue of its own that maths never waits in."""

import asyncio
import hashlib
import logging
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from hintrl_client.wire import RewardItem, Verdict
from hintrl_services.common.cache import Cache, parse_cached
from hintrl_services.common.single_flight import SingleFlight
from hintrl_services.reward.code.errors import BadTestsError, NoSandboxError, SandboxLostError
from hintrl_services.reward.code.judging import Submission, verdict
from hintrl_services.reward.code.settings import CodeSettings
from hintrl_services.reward.code.suite import SuiteReader, unix_lines
from hintrl_services.reward.code.worker import Worker
from hintrl_services.reward.extract import last_code_block

log = logging.getLogger(__name__)

MAX_PROGRAM_CHARACTERS = 1_000_000
_FIRST_SLICE_SECONDS = 0.5
_CACHEABLE = ("correct", "incorrect")  # load can cause a `timeout` or an `error`
_ADVICE = (
    "It needs bubblewrap 0.7 or later and the right to make user namespaces, which Docker and Ubuntu withhold by "
    "default. docs/code.md says how to grant it, and `hintrl doctor` checks it"
)


def code_grader_version(settings: CodeSettings) -> str:
    """Hashes what a verdict depends on besides the program and its row: this package, Python and the limits."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    limits = [settings.code_seconds, settings.code_memory_mb, settings.code_output_mb]
    return hashlib.sha256(repr([sources, sys.version, limits]).encode()).hexdigest()[:12]


def why_no_sandbox(settings: CodeSettings) -> str | None:
    """Returns what is seen to be missing without starting a process, and what to do about it."""
    if settings.sandbox == "off":
        return "the sandbox is off. Start the reward service with HINTRL_SANDBOX=bubblewrap"
    if not shutil.which("bwrap"):
        return "bubblewrap is not installed. It needs Linux: install it, as with `apt install bubblewrap`"
    return None


class _Pool:
    """Workers that give each program the same time."""

    def __init__(self, settings: CodeSettings, seconds: float) -> None:
        self.seconds = seconds
        self.workers = [Worker(settings) for _ in range(settings.code_workers)]
        self._idle = list(self.workers)
        self._vacancies = asyncio.Semaphore(len(self.workers))

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[Worker]:
        async with self._vacancies:
            worker = self._idle.pop()
            try:
                yield worker
            except BaseException:
                await worker.aclose()
                raise
            finally:
                self._idle.append(worker)


class CodeGrader:
    def __init__(self, settings: CodeSettings, cache: Cache, registry: CollectorRegistry) -> None:
        self._settings, self._cache = settings, cache
        self.version = code_grader_version(settings)
        self._prefix = f"hintrl:code:{self.version}:"
        # Every program gets a short time slice first. Those that need more start again in a second pool, so that
        # programs that hang cannot hold up the rest.
        slices = sorted({min(_FIRST_SLICE_SECONDS, settings.code_seconds), settings.code_seconds})
        self._pools = [_Pool(settings, seconds) for seconds in slices]
        self._queue = SingleFlight(self._compute, settings.code_max_queue, "programs")
        self._sandbox_works, self._checking = False, asyncio.Lock()
        self._suites, self._reading = SuiteReader(), ThreadPoolExecutor(1, "code-rows")
        self._verdicts = Counter("hintrl_code_verdicts", "Verdicts on code", ["status", "path"], registry=registry)
        self._seconds = Histogram("hintrl_code_seconds", "Time that a program holds a worker", registry=registry)
        queued = Gauge("hintrl_code_queue", "Programs with or waiting for a worker", registry=registry)
        queued.set_function(lambda: len(self._queue.tasks))

    async def grade(self, items: Sequence[RewardItem]) -> list[Verdict]:
        if reason := why_no_sandbox(self._settings):
            raise NoSandboxError(f"cannot run code: {reason}")
        loop = asyncio.get_running_loop()
        outcomes = await loop.run_in_executor(self._reading, lambda: [self._triage(item) for item in items])
        submissions = dict(outcome for outcome in outcomes if not isinstance(outcome, Verdict))
        stored = zip(submissions, await self._cache.get(list(submissions)), strict=True)
        cached = {key: found for key, value in stored if (found := parse_cached(Verdict, value))}
        if len(cached) < len(submissions):
            await self._check_sandbox()
        known = cached | await self._queue.run(
            {key: (key, submissions[key]) for key in submissions if key not in cached}
        )

        verdicts = []
        for outcome in outcomes:
            if isinstance(outcome, Verdict):
                result, path = outcome, "fast"
            else:
                result, path = known[outcome[0]], "cache" if outcome[0] in cached else "sandbox"
            self._verdicts.labels(result.status, path).inc()
            verdicts.append(result)
        return verdicts

    async def start(self) -> None:
        """Starts nothing: the first program starts a sandbox, so a service that sees only maths needs none."""

    async def aclose(self) -> None:
        await self._queue.aclose()
        await asyncio.gather(*(worker.aclose() for pool in self._pools for worker in pool.workers))
        self._reading.shutdown(wait=False)

    async def _check_sandbox(self) -> None:
        """Refuses until a sandbox has started. One that fails after that is an `error` of a single program."""
        async with self._checking:
            if not self._sandbox_works:
                try:
                    async with self._pools[0].worker() as worker:
                        await worker.start()
                except (SandboxLostError, OSError) as error:
                    raise NoSandboxError(f"cannot run code: {error}. {_ADVICE}") from error
                self._sandbox_works = True

    def _triage(self, item: RewardItem) -> Verdict | tuple[str, Submission]:
        """Returns the verdict if it needs no process, or else the cache key and what to run."""
        try:
            suite = self._suites.read(item.extra or {})
        except BadTestsError as error:
            return verdict("bad_gold", str(error))
        if not (source := last_code_block(item.completion)) or source.isspace():
            return verdict("no_answer", "The response has no fenced block of code.")
        if len(source) > MAX_PROGRAM_CHARACTERS:
            return verdict("incorrect", f"The program has more than {MAX_PROGRAM_CHARACTERS:,} characters.")
        source = unix_lines(source)
        key = self._prefix + hashlib.sha256(ascii([suite.digest, source]).encode()).hexdigest()
        return key, Submission(source, suite, self._settings)

    async def _compute(self, job: tuple[str, Submission]) -> Verdict:
        key, submission = job
        for _ in range(2):
            try:
                result = await self._judge(submission)
            except (SandboxLostError, OSError) as error:
                log.warning("could not run a program: %s", error)
                result = verdict("error", f"The program could not be run: {error}.")
            else:
                break
        if result.status in _CACHEABLE and not submission.may_depend_on_timing:
            await self._cache.put({key: result.model_dump_json()})
        return result

    async def _judge(self, submission: Submission) -> Verdict:
        for pool in self._pools:
            async with pool.worker() as worker:
                with self._seconds.time():
                    result = await submission.judge(worker, pool.seconds)
            if result.status != "timeout":
                break
        return result
