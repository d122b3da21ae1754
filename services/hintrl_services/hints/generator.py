"""Asks the teacher for a problem's hint until one passes the screen."""

import asyncio
import hashlib

from prometheus_client import CollectorRegistry, Counter

from hintrl_client import HintItem, HintQuery, HintResult, HintrlError, ServiceError, problem_id
from hintrl_client.wire import AttemptQuery, HintStatus
from hintrl_services.hints.lock import sql_lock
from hintrl_services.hints.screen import Screen, format_error
from hintrl_services.hints.settings import HintSettings
from hintrl_services.hints.store import HintStore, Origin, hint_key
from hintrl_services.hints.teacher import Teacher
from hintrl_services.hints.template import CUT_OFF_PREFIX, TeacherPrompt, cut_off_reason, parse_hint


def no_hint_result(query: HintQuery, status: HintStatus, reason: object = None) -> HintResult:
    return HintResult(problem_id=problem_id(query.question), status=status, reason=str(reason) if reason else None)


def attempt_key(query: AttemptQuery) -> str:
    return hashlib.sha256(f"{hint_key(query)}:{query.attempt}".encode()).hexdigest()


class HintGenerator:
    def __init__(
        self, teacher: Teacher, store: HintStore, screen: Screen, settings: HintSettings, registry: CollectorRegistry
    ) -> None:
        self._teacher = teacher
        self._store = store
        self._screen = screen
        self._settings = settings
        self._concurrency = asyncio.Semaphore(settings.teacher_concurrency)
        self._calls = Counter("hintrl_teacher_calls", "Hints asked of the teacher", registry=registry)
        self._replies = 0
        self._outage: ServiceError | None = None
        """The last failure of a request during which the teacher finished no other either."""

    async def generate(self, query: HintQuery) -> HintResult:
        """Returns the hint. A failure becomes this item's `error` and is not stored, so the next lookup retries."""
        earlier_outage = self._outage
        async with self._concurrency:
            if self._outage is not earlier_outage:  # or each in the queue would wait for the deadline in its turn
                return no_hint_result(query, "error", self._outage)
            replies = self._replies
            try:
                if isinstance(query, AttemptQuery):
                    return await self._write(query)
                async with sql_lock(self._store.database, hint_key(query)):
                    return await self._generate(query)
            except HintrlError as error:
                if isinstance(error, ServiceError) and error.status is None and self._replies == replies:
                    self._outage = error
                return no_hint_result(query, "error", error)

    async def _generate(self, query: HintQuery) -> HintResult:
        key, settings = hint_key(query), self._settings
        if stored := await asyncio.to_thread(self._store.newest, key):  # another replica was first
            return HintResult.of(stored, "stored")
        template = TeacherPrompt.for_query(query, settings.teacher_template)
        origin = Origin("teacher", self._teacher.name, template.text)
        earlier = await asyncio.to_thread(self._store.rejection_reasons, key, origin)
        # A reply that was cut off under another token limit does not count as an attempt.
        cut_offs = (cut_off_reason(settings.teacher_max_tokens), cut_off_reason(settings.thinking_max_tokens))
        reasons = [reason for reason in earlier if reason in cut_offs or not reason.startswith(CUT_OFF_PREFIX)]
        if item := await self._ask(query, key, template, origin, reasons):
            (stored,) = await asyncio.to_thread(self._store.add, [item], origin, supersede=False)
            return HintResult.of(stored, "generated" if stored.hint == item.hint else "stored")
        return no_hint_result(query, "rejected", reasons[-1])

    async def _write(self, query: AttemptQuery) -> HintResult:
        template, reasons = TeacherPrompt.for_attempt(query, self._settings.teacher_template), list[str]()
        origin = Origin("attempt", self._teacher.name, template.text)
        if item := await self._ask(query, attempt_key(query), template, origin, reasons):
            return HintResult(problem_id=problem_id(query.question), hint=item.hint, status="generated")
        return no_hint_result(query, "rejected", reasons[-1])

    async def _ask(
        self, query: HintQuery, key: str, template: TeacherPrompt, origin: Origin, reasons: list[str]
    ) -> HintItem | None:
        """Asks until a hint passes, or `reasons` has one for each try. `key` decides the teacher's seeds."""
        settings, max_tokens = self._settings, self._settings.teacher_max_tokens
        while len(reasons) < settings.teacher_attempts:
            self._calls.inc()
            reply = await self._teacher.reply(
                template.messages(query),
                seed=int(key[:7], 16) + len(reasons),
                max_tokens=max_tokens,
                temperature=settings.teacher_temperature,
            )
            self._replies += 1
            hint, unusable = parse_hint(reply, max_tokens)
            if reply.cut_off and not reply.text.strip():
                max_tokens = settings.thinking_max_tokens
            item = HintItem(**{name: getattr(query, name) for name in HintQuery.model_fields}, hint=hint)
            rejection = unusable or format_error(hint) or (await self._screen.rejections([item]))[0]
            if isinstance(rejection, HintrlError):
                raise rejection
            if rejection is None:
                return item
            await asyncio.to_thread(self._store.reject, [(item, rejection)], origin)
            reasons.append(rejection)
        return None
