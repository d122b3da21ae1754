"""The hint service's logic, without HTTP. The `hints` commands use it directly."""

import asyncio
from collections.abc import Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter

from hintrl_client import HintItem, HintQuery, HintResult, HintrlError, StoredHint
from hintrl_client.grading import get_grader
from hintrl_client.watchdog import MIN_SILENCE, POLL_SECONDS
from hintrl_client.wire import AttemptQuery, HintPage
from hintrl_services.common.cache import open_cache
from hintrl_services.common.errors import invalid
from hintrl_services.common.single_flight import SingleFlight
from hintrl_services.hints.generator import HintGenerator, attempt_key, no_hint_result
from hintrl_services.hints.screen import Screen, screen_version
from hintrl_services.hints.settings import HintSettings
from hintrl_services.hints.store import HintStore, Origin, hint_key
from hintrl_services.hints.teacher import HttpTeacher, Teacher
from hintrl_services.reward.named import ProblemType
from hintrl_services.reward.service import RewardService


class HintService:
    def __init__(
        self,
        settings: HintSettings,
        teacher: Teacher | None,
        registry: CollectorRegistry,
        problem_type: ProblemType | None = None,
    ) -> None:
        self._cache = open_cache(settings.redis_url, registry)
        self._store = HintStore(settings.database_url)
        self._rewards = RewardService(settings, self._cache, registry, problem_type)
        self._screen = Screen(get_grader(self._rewards))
        self._screen_rules = f"{screen_version()}:{settings.reward_deadline:g}:{settings.reward_memory_mb}"
        self._teacher = teacher
        generator = teacher and HintGenerator(teacher, self._store, self._screen, settings, registry)
        self._queue = generator and SingleFlight(generator.generate, settings.max_queue, "hints")
        self._results = Counter("hintrl_hints", "Results given", ["action", "status"], registry=registry)
        self._cache_hits = Counter("hintrl_hint_cache_hits", "Hints served from the cache", registry=registry)

    async def check(self) -> None:
        await asyncio.to_thread(self._store.check)

    async def lookup(
        self, queries: Sequence[HintQuery], *, generate: bool = True, teacher_silence: float | None = None
    ) -> list[HintResult]:
        keys = [hint_key(query) for query in queries]
        found = await self._load_newest(keys)
        if generate:
            missing = {key: query for key, query in zip(keys, queries, strict=True) if key not in found}
            found |= await self._generate(missing, teacher_silence)
        results = [found.get(key) or no_hint_result(query, "missing") for key, query in zip(keys, queries, strict=True)]
        return self._record_metrics("lookup", results)

    async def write(self, queries: Sequence[AttemptQuery], teacher_silence: float | None = None) -> list[HintResult]:
        """Returns a hint for each failed response, and stores none."""
        if self._queue is None:
            raise invalid("the hint service has no teacher: set HINTRL_TEACHER_URL and HINTRL_TEACHER_MODEL")
        keys = [attempt_key(query) for query in queries]
        found = await self._generate(dict(zip(keys, queries, strict=True)), teacher_silence)
        return self._record_metrics("write", [found[key] for key in keys])

    async def put(self, items: Sequence[HintItem], *, origin: str) -> list[HintResult]:
        screened = list(zip(items, await self._screen.rejections(items), strict=True))
        rejected = [(item, rejection) for item, rejection in screened if isinstance(rejection, str)]
        await asyncio.to_thread(self._store.reject, rejected, Origin(origin))
        passed = [item for item, rejection in screened if rejection is None]
        stored = iter(await asyncio.to_thread(self._store.add, passed, Origin(origin)))
        results = [
            HintResult.of(next(stored), "stored")
            if rejection is None
            else no_hint_result(item, "error" if isinstance(rejection, HintrlError) else "rejected", rejection)
            for item, rejection in screened
        ]
        return self._record_metrics("put", results)

    async def screen(self, items: Sequence[HintItem]) -> list[str | None]:
        """Returns why each hint would be rejected, or None. Nothing is stored."""
        return await self._screen.reasons(items)

    async def screen_version(self) -> str:
        """Returns a text that changes with the screen's rules, its limits, and every grader that it may run."""
        graders = (await self._rewards.kinds()).versions
        return ":".join([self._screen_rules, *(f"{kind}={graders[kind]}" for kind in sorted(graders))])

    async def history(self, problem_id: str) -> list[StoredHint]:
        return await asyncio.to_thread(self._store.history, problem_id)

    async def page(self, after: int = 0, *, all_versions: bool = False) -> HintPage:
        return await asyncio.to_thread(self._store.page, after, all_versions=all_versions)

    async def aclose(self) -> None:
        if self._queue:
            await self._queue.aclose()
        await self._rewards.aclose()
        await self._cache.aclose()
        if self._teacher:
            await self._teacher.aclose()
        self._store.close()

    async def _generate(self, missing: Mapping[str, HintQuery], silence: float | None) -> dict[str, HintResult]:
        """Stops waiting for a teacher that has hung for `silence` seconds. The hints are still stored if they come."""
        if not (self._queue and missing):
            return {}
        if silence is None or not isinstance(teacher := self._teacher, HttpTeacher):
            return await self._queue.run(missing)
        task = asyncio.create_task(self._queue.run(missing))
        try:
            while not (await asyncio.wait([task], timeout=POLL_SECONDS))[0]:
                if teacher.watchdog.silence >= max(silence, MIN_SILENCE):
                    error = f"the teacher hangs: it has not answered for {teacher.watchdog.silence:.0f} s"
                    return {key: no_hint_result(query, "error", error) for key, query in missing.items()}
            return task.result()
        finally:
            task.cancel()

    async def _load_newest(self, keys: Sequence[str]) -> dict[str, HintResult]:
        """Reads each key's newest version number from SQL, and that version's text through the cache.

        Versions never change, so no entry is ever stale, not even if a hint was replaced while Redis was down.
        """
        newest = await asyncio.to_thread(self._store.newest_versions, keys)
        # The time tells this store's version from another store's.
        cache_keys = {row.key: f"hintrl:hint:{row.key}:{row.version}:{row.created_at.isoformat()}" for row in newest}
        cached = await self._cache.get(list(cache_keys.values()))
        texts = {key: text for key, text in zip(cache_keys, cached, strict=True) if text}
        self._cache_hits.inc(len(texts))
        if misses := {row.key: row.version for row in newest if row.key not in texts}:
            loaded = await asyncio.to_thread(self._store.texts, misses)
            await self._cache.put({cache_keys[key]: text for key, text in loaded.items()})
            texts |= loaded
        return {
            row.key: HintResult(problem_id=row.problem_id, hint=texts[row.key], version=row.version, status="stored")
            for row in newest
        }

    def _record_metrics(self, action: str, results: list[HintResult]) -> list[HintResult]:
        for result in results:
            self._results.labels(action, result.status).inc()
        return results
