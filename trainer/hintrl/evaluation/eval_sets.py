"""Chooses and checks an evaluation's problems and sampling settings, before any weights load."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hintrl.config.settings import EvalConfig, SamplingConfig
from hintrl.data.check import drop_ungradable
from hintrl.data.suites import Benchmark, Suite
from hintrl.records.problem import Problem
from hintrl.rollout.prompt_limits import PromptLimit
from hintrl.rollout.prompts import PromptBuilder
from hintrl_client.grading import Grader
from hintrl_engine.sampler import Truncation

log = logging.getLogger(__name__)

_SAMPLING_TEMPERATURE = 0.6


@dataclass(frozen=True)
class EvalSet:
    suite: Suite
    problems: dict[str, Problem]
    """The problems, without hints, by `item`: a hash of all that their verdicts depend on."""
    samples: int
    temperature: float
    max_tokens: int
    truncation: Truncation


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def question_key(problem: Problem) -> str:
    """Returns a hash of the question, kind and answer. It decides the problem's seeds, whatever grades it."""
    return _hash(f"{problem.id}:{problem.kind}:{problem.answer}")


async def _item(problem: Problem, grader: Grader) -> tuple[str, Problem]:
    """Returns the key of the problem's verdicts, and the problem without what its grader does not read."""
    problem = replace(problem, hint=None, further_hints=())
    if not grader.reads_columns(problem):
        return question_key(problem), replace(problem, solution=None)
    version = await grader.version(problem.kind)
    if not (version or problem.extra):  # a function from Python, whose earlier runs have this key
        return question_key(problem), problem
    return _hash(json.dumps([question_key(problem), problem.extra, problem.solution, version], sort_keys=True)), problem


def sampling_of(settings: EvalConfig, samples: int, title: str) -> tuple[float, Truncation]:
    """Returns the temperature and the truncation for so many samples, and warns of what a greedy choice ignores."""
    default = _SAMPLING_TEMPERATURE if samples > 1 else 0.0
    temperature = default if settings.temperature is None else settings.temperature
    truncation = Truncation(settings.top_p, settings.top_k)
    if temperature:
        return temperature, truncation
    if samples > 1:
        log.warning("%s: at temperature 0 its %d samples of a problem are the same", title, samples)
    if truncation:
        log.warning("%s: top_p and top_k do nothing, since it is greedy. Give eval.temperature as well.", title)
    return temperature, Truncation()


async def prepare_eval_sets(benchmarks: Sequence[Benchmark], config: SamplingConfig, grader: Grader) -> list[EvalSet]:
    """Chooses each benchmark's problems and sampling. Problems whose answers cannot be graded are left out."""
    settings, eval_sets = config.eval, []
    max_tokens = config.eval_max_tokens
    for benchmark in benchmarks:
        usable = await drop_ungradable(benchmark.problems, grader)
        problems = dict([await _item(problem, grader) for problem in usable])
        if settings.limit:  # in the order of their hashes, so that the subset is unbiased and the same in every run
            problems = dict(sorted(problems.items(), key=lambda item: question_key(item[1]))[: settings.limit])
        samples = settings.samples or benchmark.suite.samples
        temperature, truncation = sampling_of(settings, samples, benchmark.suite.title)
        eval_sets.append(EvalSet(benchmark.suite, problems, samples, temperature, max_tokens, truncation))
    return eval_sets


def check_eval_prompts(eval_sets: Sequence[EvalSet], prompts: PromptBuilder, allowed: int, context: int | None) -> None:
    """Raises if a prompt is longer than `allowed`, or leaves no room for its response in the model's context."""
    for eval_set in eval_sets:
        limit = PromptLimit.of(allowed, context, eval_set.max_tokens, "eval.max_tokens")
        limit.check(prompts, [(problem, ()) for problem in eval_set.problems.values()])
