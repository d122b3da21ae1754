"""What an evaluation will ask, settled and checked before any weights load."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hintrl.config.settings import SamplingConfig
from hintrl.data.check import Grade, gradable
from hintrl.data.suites import Benchmark, Suite
from hintrl.records.problem import Problem

log = logging.getLogger(__name__)

_SAMPLING_TEMPERATURE = 0.6


@dataclass(frozen=True)
class EvalSet:
    suite: Suite
    problems: dict[str, Problem]
    """By item. They carry neither hint nor solution."""
    samples: int
    temperature: float
    max_tokens: int


def _item(problem: Problem) -> str:
    return hashlib.sha256(f"{problem.id}:{problem.kind}:{problem.answer}".encode()).hexdigest()[:32]


async def prepare_eval_sets(
    benchmarks: Sequence[Benchmark], setup: SamplingConfig, grade: Grade | None
) -> list[EvalSet]:
    """Problems whose answers `grade` cannot take are left out."""
    config, exams = setup.eval, []
    for benchmark in benchmarks:
        usable = await gradable(benchmark.problems, grade) if grade else benchmark.problems
        problems = {_item(p): replace(p, hint=None, solution=None, further_hints=()) for p in usable}
        if config.limit:  # in the order of their hashes, so that a slice is a fair one and the same for every run
            problems = dict(sorted(problems.items())[: config.limit])
        samples = config.samples or benchmark.suite.samples
        temperature = _SAMPLING_TEMPERATURE * (samples > 1) if config.temperature is None else config.temperature
        if samples > 1 and not temperature:
            log.warning("%s: at temperature 0 its %d samples of a problem are the same", benchmark.suite.title, samples)
        exams.append(
            EvalSet(benchmark.suite, problems, samples, temperature, config.max_tokens or setup.rollout.max_tokens)
        )
    return exams
