"""Samples HINT's two stages on some problems, and the controls on the hard ones."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from hintrl.hints.probe_session import ProbeSession
from hintrl.metrics.report import GroupReport, UpdateReport
from hintrl.metrics.step import step_metrics
from hintrl.records.group import OTHER_HINT, Group, Hint
from hintrl.rollout.advantages import with_advantages
from hintrl.rollout.guidance import retry_with_hint
from hintrl.rollout.prefixes import questa_prefix
from hintrl.rollout.slot import Slot

HINT, RETRY, OTHER, PREFIX = "hint", "retry", OTHER_HINT, "prefix"


@dataclass(frozen=True)
class ProbedProblem:
    """One problem's first group, and its retries with their reports, by the name of their arm."""

    first: Group
    retries: dict[str, tuple[Group, GroupReport | None]]


@dataclass
class Measurements:
    trials: list[ProbedProblem] = field(default_factory=list)
    sampling_seconds: float = 0.0
    forward_seconds: float = 0.0
    """Both times leave out the controls, which a training run would not sample."""


async def _sample_controls(slot: Slot, hints: Sequence[str]) -> None:
    hint = slot.groups[-1].hint
    await slot.sample(RETRY)
    # Problems may share a hint, and the very same words would be no control.
    if hint and (others := [text for text in hints if text != hint.text]):
        other = Hint(random.Random(f"{slot.config.seed}:{slot.problem.id}").choice(others))
        if slot.fits(other):
            await slot.sample(OTHER, other)
    if slot.problem.solution and slot.fits(prefix := questa_prefix(slot.solution, slot.config.guidance)):
        await slot.sample(PREFIX, prefix)


def run_probe(session: ProbeSession, count: int) -> Measurements:
    config, lookup, result = session.run.config, session.hints, Measurements()
    for slots in session.batches(count, config.rollout.prompts):
        started = time.perf_counter()
        chosen = [group for group in session.map_slots(slots, retry_with_hint) if group.graded]
        sampling = time.perf_counter() - started
        reports = session.score([group for group in chosen if not group.all_right])
        result.sampling_seconds += sampling
        result.forward_seconds += time.perf_counter() - started - sampling

        stages = [group for slot in slots for group in slot.groups]
        used = {(g.slot, g.stage): g for g in with_advantages(chosen, config.objective, config.rollout, stages)}
        stages = [used.get((group.slot, group.stage), group) for group in stages]
        metrics = step_metrics(stages, UpdateReport({slot: report for (slot, _), report in reports.items()}))

        hints = [hint.text for problem in session.run.data.order.problems if (hint := lookup.known(problem))]
        hints = hints or [group.hint.text for group in stages if group.hint]  # fresh ones are known only now
        session.map_slots([slot for slot in slots if slot.groups[0].all_wrong], partial(_sample_controls, hints=hints))
        groups = [used.get((g.slot, g.stage), g) for slot in slots for g in slot.groups]
        reports |= session.score([g for g in groups if g.steered and (g.slot, g.stage) not in reports])
        metrics |= session.run.data.sources.metrics(stages) | {"time_sample": sampling}
        session.record(slots[0].step, groups, reports, metrics)
        result.trials += [
            ProbedProblem(first, {g.guidance: (g, reports.get((g.slot, g.stage))) for g in later})
            for first, *later in (slot.groups for slot in slots)
            if first.graded
        ]
    return result
