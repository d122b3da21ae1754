"""What the hint service does, apart from HTTP. The `hints` commands use it directly."""

import asyncio
from collections.abc import Sequence
from functools import partial

from prometheus_client import CollectorRegistry, Counter

from hintrl_client import HintItem, HintQuery, HintResult, HintrlError, StoredHint
from hintrl_client.grading import get_grader
from hintrl_client.wire import HintPage
from hintrl_services.common.cache import open_cache
from hintrl_services.common.single_flight import SingleFlight
from hintrl_services.hints.generator import Generator, without_hint
from hintrl_services.hints.screen import Screen
from hintrl_services.hints.settings import HintSettings
from hintrl_services.hints.store import HintStore, Origin, hint_key
from hintrl_services.hints.teacher import Teacher
from hintrl_services.reward.service import RewardService


class HintService:
    def __init__(self, settings: HintSettings, teacher: Teacher | None, registry: CollectorRegistry) -> None:
        self._cache = open_cache(settings.redis_url, registry)
        self._store = HintStore(settings.database_url)
        self._rewards = RewardService(settings, self._cache, registry)
        self._screen = Screen(get_grader(self._rewards))
        self._teacher = teacher
        self._generator = teacher and Generator(teacher, self._store, self._screen, settings, registry)
        self._flights = SingleFlight[HintResult](settings.max_queue, "hints")
        self._results = Counter("hintrl_hints", "Results given", ["action", "status"], registry=registry)
        self._cache_hits = Counter("hintrl_hint_cache_hits", "Hints served from the cache", registry=registry)

    async def check(self) -> None:
        await asyncio.to_thread(self._store.check)

    async def lookup(self, queries: Sequence[HintQuery], *, generate: bool = True) -> list[HintResult]:
        keys = [hint_key(query) for query in queries]
        found = await self._stored(keys)
        if generate and self._generator:
            missing = {key: query for key, query in zip(keys, queries, strict=True) if key not in found}
            self._flights.admit(missing)
            flights = [self._flights.run(key, partial(self._generator.generate, q)) for key, q in missing.items()]
            found |= zip(missing, await asyncio.gather(*flights), strict=True)
        results = [found.get(key) or without_hint(query, "missing") for key, query in zip(keys, queries, strict=True)]
        return self._counted("lookup", results)

    async def put(self, items: Sequence[HintItem], *, origin: str) -> list[HintResult]:
        screened = list(zip(items, await self._screen.objections(items), strict=True))
        rejected = [(item, objection) for item, objection in screened if isinstance(objection, str)]
        await asyncio.to_thread(self._store.reject, rejected, Origin(origin))
        passed = [item for item, objection in screened if objection is None]
        stored = iter(await asyncio.to_thread(self._store.add, passed, Origin(origin)))
        results = [
            HintResult.of(next(stored), "stored")
            if objection is None
            else without_hint(item, "error" if isinstance(objection, HintrlError) else "rejected", objection)
            for item, objection in screened
        ]
        return self._counted("put", results)

    async def screen(self, items: Sequence[HintItem]) -> list[str | None]:
        """Why each hint would not be served, or None. Nothing is stored."""
        return await self._screen.reasons(items)

    async def history(self, problem_id: str) -> list[StoredHint]:
        return await asyncio.to_thread(self._store.history, problem_id)

    async def page(self, after: int = 0, *, all_versions: bool = False) -> HintPage:
        return await asyncio.to_thread(self._store.page, after, all_versions=all_versions)

    async def aclose(self) -> None:
        await self._flights.aclose()
        await self._rewards.aclose()
        await self._cache.aclose()
        if self._teacher:
            await self._teacher.aclose()
        self._store.close()

    async def _stored(self, keys: Sequence[str]) -> dict[str, HintResult]:
        """SQL says which version is the newest, and the cache holds versions, which never change.

        So no entry is ever stale, not even after a hint was replaced while Redis was away.
        """
        stamps = await asyncio.to_thread(self._store.newest_stamps, keys)
        names = {key: f"hintrl:hint:{key}:{version}:{made}" for key, (_, version, made) in stamps.items()}
        texts = {
            key: text for key, text in zip(names, await self._cache.get(list(names.values())), strict=True) if text
        }
        self._cache_hits.inc(len(texts))
        if absent := {key: stamps[key][1] for key in stamps.keys() - texts.keys()}:
            read = await asyncio.to_thread(self._store.texts, absent)
            await self._cache.put({names[key]: text for key, text in read.items()})
            texts |= read
        return {
            key: HintResult(problem_id=problem, hint=texts[key], version=version, status="stored")
            for key, (problem, version, _) in stamps.items()
        }

    def _counted(self, action: str, results: list[HintResult]) -> list[HintResult]:
        for result in results:
            self._results.labels(action, result.status).inc()
        return results
