"""Hands each item of a batch to the grader of its kind."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from prometheus_client import CollectorRegistry

from hintrl_client import InputError
from hintrl_client.wire import KINDS_WITH_GOLD, Extraction, Kind, Kinds, RewardItem, Verdict
from hintrl_services.common.cache import Cache
from hintrl_services.reward.answers import AnswerGrader
from hintrl_services.reward.code.grader import CodeGrader, why_no_sandbox
from hintrl_services.reward.named import NamedGrader, ProblemType, parse_graders
from hintrl_services.reward.settings import GraderSettings


class KindGrader(Protocol):
    """The grader of a kind that needs no gold. `start` may be called again, and then costs nothing."""

    version: str

    async def grade(self, items: Sequence[RewardItem]) -> list[Verdict]: ...
    async def start(self) -> None: ...
    async def aclose(self) -> None: ...


class RewardService:
    def __init__(
        self,
        settings: GraderSettings,
        cache: Cache,
        registry: CollectorRegistry,
        problem_type: ProblemType | None = None,
    ) -> None:
        """Loads the named graders only if it is given the type of problem that their functions take."""
        self._answers = AnswerGrader(settings, cache, registry)
        self._settings = settings
        self._graders: dict[Kind, KindGrader] = {"code": CodeGrader(settings, cache, registry)}
        if problem_type:
            limits = {"workers": settings.grader_workers, "max_queue": settings.max_queue}
            for name, spec in parse_graders(settings.graders).items():
                self._graders[name] = NamedGrader(name, spec, problem_type, timeout=settings.grader_timeout, **limits)

    async def kinds(self) -> Kinds:
        await asyncio.gather(*(grader.start() for grader in self._graders.values()))
        versions = dict.fromkeys(KINDS_WITH_GOLD, self._answers.version)
        refused = {"code": reason} if (reason := why_no_sandbox(self._settings)) else {}
        versions |= {kind: grader.version for kind, grader in self._graders.items() if kind not in refused}
        return Kinds(kinds=list(versions), versions=versions, refused=refused)

    async def grade(self, items: Sequence[RewardItem], extraction: Extraction = "boxed") -> list[Verdict]:
        if all(item.kind in KINDS_WITH_GOLD for item in items):
            return await self._answers.grade(items, extraction)
        places: dict[Kind, list[int]] = defaultdict(list)
        for place, item in enumerate(items):
            places[item.kind].append(place)
        offered = await self.kinds()
        for kind in places.keys() - offered.kinds:
            advice = f"it has {', '.join(offered.kinds)}, and `--grader {kind}=FILE.py:FUNCTION` would add this one"
            reason = offered.refused.get(kind, advice)
            raise InputError(f"items.{places[kind][0]}.kind: {kind} is not graded here: {reason}")
        batches = (self._grade_kind(kind, [items[place] for place in places[kind]], extraction) for kind in places)
        verdicts: dict[int, Verdict] = {}
        for kind, results in zip(places, await asyncio.gather(*batches), strict=True):
            verdicts.update(zip(places[kind], results, strict=True))
        return [verdicts[place] for place in range(len(items))]

    async def start(self) -> None:
        """Starts the workers and checks that they work. Otherwise the first answer that needs one waits for that."""
        await asyncio.gather(self._answers.start(), *(grader.start() for grader in self._graders.values()))

    async def aclose(self) -> None:
        await asyncio.gather(self._answers.aclose(), *(grader.aclose() for grader in self._graders.values()))

    async def _grade_kind(self, kind: Kind, items: Sequence[RewardItem], extraction: Extraction) -> list[Verdict]:
        if kind in KINDS_WITH_GOLD:
            return await self._answers.grade(items, extraction)
        return await self._graders[kind].grade(items)
