"""Has the teacher write a problem's hint, until one passes the screen."""

import asyncio

from prometheus_client import CollectorRegistry, Counter

from hintrl_client import HintItem, HintQuery, HintResult, HintrlError, problem_id
from hintrl_client.wire import HintStatus
from hintrl_services.hints.claims import claimed
from hintrl_services.hints.screen import Screen, shape_objection
from hintrl_services.hints.settings import HintSettings
from hintrl_services.hints.store import HintStore, Origin, hint_key
from hintrl_services.hints.teacher import Teacher
from hintrl_services.hints.template import CUT_OFF, Template, cut_off_at, read_hint


def without_hint(query: HintQuery, status: HintStatus, reason: object = None) -> HintResult:
    return HintResult(problem_id=problem_id(query.question), status=status, reason=str(reason) if reason else None)


class Generator:
    def __init__(
        self,
        teacher: Teacher,
        store: HintStore,
        screen: Screen,
        settings: HintSettings,
        registry: CollectorRegistry,
    ) -> None:
        self._teacher = teacher
        self._store = store
        self._screen = screen
        self._settings = settings
        self._turns = asyncio.Semaphore(settings.teacher_concurrency)
        self._calls = Counter("hintrl_teacher_calls", "Hints asked of the teacher", registry=registry)

    async def generate(self, query: HintQuery) -> HintResult:
        """A failure is this item's `error`, and is not remembered: the next lookup tries again."""
        try:
            async with self._turns, claimed(self._store.database, hint_key(query)):
                return await self._generate(query)
        except HintrlError as error:
            return without_hint(query, "error", error)

    async def _generate(self, query: HintQuery) -> HintResult:
        key, settings = hint_key(query), self._settings
        if stored := (await asyncio.to_thread(self._store.newest, [key])).get(key):  # another replica was first
            return HintResult.of(stored, "stored")
        template = Template.for_query(query, settings.teacher_template)
        origin = Origin("teacher", self._teacher.name, template.text)
        earlier = await asyncio.to_thread(self._store.rejection_reasons, key, origin)
        # With more room, a teacher that was cut off deserves new attempts.
        reasons = [r for r in earlier if not r.startswith(CUT_OFF) or r == cut_off_at(settings.teacher_max_tokens)]
        while len(reasons) < settings.teacher_attempts:
            self._calls.inc()
            reply = await self._teacher.reply(
                template.messages(query),
                seed=int(key[:7], 16) + len(reasons),
                max_tokens=settings.teacher_max_tokens,
                temperature=settings.teacher_temperature,
            )
            hint, reason = read_hint(reply, settings.teacher_max_tokens)
            item = HintItem(question=query.question, answer=query.answer, hint=hint)
            objection = reason or shape_objection(hint) or (await self._screen.objections([item]))[0]
            if isinstance(objection, HintrlError):
                raise objection
            if objection is None:
                (stored,) = await asyncio.to_thread(self._store.add, [item], origin, supersede=False)
                return HintResult.of(stored, "generated" if stored.hint == hint else "stored")
            await asyncio.to_thread(self._store.reject, [(item, objection)], origin)
            reasons.append(objection)
        return without_hint(query, "rejected", reasons[-1])
