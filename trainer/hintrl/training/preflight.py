"""Checks everything that can be checked before any weights load. This is all that `--dry-run` does."""

import datetime
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from enum import Enum, auto
from functools import partial
from itertools import chain
from typing import Any

from hintrl.config import unread
from hintrl.config.settings import Config
from hintrl.data.check import drop_ungradable
from hintrl.data.leaks import graded_leaks, screen_hints
from hintrl.data.order import DataOrder
from hintrl.data.selection import load_run_data
from hintrl.data.solutions import require_solutions, verify_solutions
from hintrl.evaluation.eval_sets import EvalSet, check_eval_prompts, prepare_eval_sets
from hintrl.metrics.sources import Sources
from hintrl.records.group import Hint
from hintrl.records.problem import Problem
from hintrl.rewards.grading import Grading
from hintrl.rewards.recorded import FUNCTIONS_KEY, source_hashes, with_source_history
from hintrl.rollout import prefixes
from hintrl.rollout.fresh_hints import FreshHints
from hintrl.rollout.guidance import Guidance, get_guidance
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.prompt_limits import PromptLimit, check_solutions
from hintrl.rollout.prompts import PromptBuilder, load_prompts
from hintrl.runtime.background import BackgroundLoop
from hintrl.runtime.progress import Progress
from hintrl.stack.services import Connector
from hintrl.training import resuming
from hintrl.training.hint_screening import HintScreening
from hintrl.training.prepared_run import Connections, PreparedRun, RunData
from hintrl.training.run_folder import RunFolder, RunManifest
from hintrl.training.trackers import check_installed
from hintrl.training.user_functions import UserFunctions
from hintrl_client import AsyncHintClient, AsyncInferenceClient, InputError, ServiceError
from hintrl_client.grading import Grader
from hintrl_services.common.database import Database, sqlite_url
from hintrl_services.common.urls import parse_database_url

log = logging.getLogger(__name__)


class StartMode(Enum):
    FRESH = auto()
    RESUME = auto()
    EITHER = auto()
    NEVER = auto()
    """Nothing will be trained or evaluated, so what the run's folder holds does not matter."""


@contextmanager
def prepare(
    config: Config,
    start: StartMode = StartMode.FRESH,
    functions: UserFunctions | None = None,
    progress: Progress | None = None,
) -> Iterator[PreparedRun]:
    """Checks the run and starts its services, which last for the block. Nothing is written to the run's folder.

    The quick checks come before torch is imported. Services start early and are awaited late, to overlap with it.
    """
    folder, functions, progress = RunFolder(config.output), functions or UserFunctions(), progress or Progress()
    previous = None if start is StartMode.NEVER else _previous_manifest(folder, start)
    config = _effective_config(config, functions, previous)
    passed = previous.checks if previous else {}
    check_installed(config.tracking)

    with ExitStack() as stack:
        background = stack.enter_context(BackgroundLoop())
        grading = Grading(stack, background, config.reward, config.services, function=functions.reward)
        progress.begin("reading the problems")
        reader = grading.for_reading(config.data)
        problems, benchmarks = load_run_data(reader, evaluating=config.eval.every != 0 and start is not StartMode.NEVER)
        guidance = functions.guidance or get_guidance(config.guidance.name)
        imitates = guidance.needs == "solutions" or config.imitation.share > 0
        if imitates or guidance.needs == "prefixes":
            name = "your guidance" if functions.guidance else f"the guidance {config.guidance.name}"
            require_solutions(problems, f"the objective {config.objective.name}" if config.imitation.share else name)

        database, services = _open_audit(stack, config.audit.url, folder), config.services
        start_client = Connector(stack, background, services.retry_for).connect
        grading.start()
        inference = start_client(AsyncInferenceClient, services.inference_url)() if services.inference_url else None
        hint_client = start_client(AsyncHintClient, services.hints_url) if guidance.needs == "hints" else None
        screening = None
        if hint_client and config.guidance.source == "stored":
            screening = HintScreening(problems, hint_client, background, passed.get("hints"))
            stack.callback(screening.close)

        progress.begin("loading the tokenizer")
        prompts, context = load_prompts(
            config.model.source, config.prompt, config.rollout.stop_tokens, resuming=previous is not None
        )
        unread.warn_of_changed(config, unread.in_prompts(dated=prompts.date is not None))
        config = _dated(config, prompts.date)
        context = _check_sampler(config, inference, prompts, background) or context

        progress.begin("checking the answers")
        tests = [problem for benchmark in benchmarks for problem in benchmark.problems]
        grader, eval_grader = grading.grader(problems), grading.grader(tests, config.eval.extraction)
        bonuses = grading.bonuses
        problems = background.run(drop_ungradable(problems, grader))
        if imitates:
            problems = background.run(verify_solutions(problems, grader))
        eval_sets = background.run(prepare_eval_sets(benchmarks, config, eval_grader))
        hashes = _checked_inputs(problems, eval_sets, grader, functions, previous, has_bonuses=bool(bonuses))
        eval_sets = resuming.with_titles(eval_sets, passed.get("titles", ()))
        sources = background.run(source_hashes(grader, bonuses, [*problems, *tests]))
        hashes |= with_source_history(previous.inputs if previous else {}, sources)
        # A function from Python may keep state, so it is called on nothing but the run's responses.
        screener = None if functions.reward else grader
        hints = HintLookup(hint_client(), partial(graded_leaks, grader=screener)) if hint_client else None
        fresh = background.run(_fresh_hints(config, problems, hints.client, grader, screener)) if hints else None
        stored = None if fresh else hints
        if stored:
            background.run(stored.prefetch(problems))

        limit = PromptLimit.of(config.prompt.max_tokens, context, config.rollout.max_tokens, "rollout.max_tokens")
        cases = [(problem, _known_hints(problem, config, guidance, stored)) for problem in problems]
        checks: dict[str, Any] = {
            "lengths": _check_lengths(cases, prompts, limit, context if imitates else None, passed, progress),
            "template": resuming.digest([prompts.template and prompts.tokenizer.chat_template]),
            "titles": [eval_set.suite.title for eval_set in eval_sets],
        }
        if passed.get("template", checks["template"]) != checks["template"]:
            log.warning("the model's chat template has changed, so the remaining steps may get other prompts")
        check_eval_prompts(eval_sets, prompts, config.prompt.max_tokens, context)
        if screening:
            checks["hints"] = screening.finish(problems, screener, progress)

        order = DataOrder(
            problems, seed=config.seed, batch_size=config.rollout.prompts, steps=config.steps, epochs=config.epochs
        )
        unread.warn_of_changed(config, unread.in_sampling(config))
        if start is not StartMode.NEVER:
            unread.warn_of_changed(config, unread.in_training(config, order.steps, functions.names()))
            if config.guidance.cold_start >= order.steps:
                log.warning("guidance.cold_start covers all %d steps, so none is guided", order.steps)
        _log_summary(config, problems, stored, order)
        data = RunData(
            order=order,
            eval_sets=eval_sets,
            prompts=prompts,
            prompt_limit=limit.tokens,
            hashes=hashes,
            checks=checks,
            sources=Sources.of(problems),
            needs_details=(lambda problem: True) if bonuses else grader.reads_columns,
            reader=reader,
        )
        connections = Connections(background, database, grader, eval_grader, bonuses, hints, fresh, inference)
        yield PreparedRun(config, folder, functions, data, connections, previous)


def _effective_config(config: Config, functions: UserFunctions, previous: RunManifest | None) -> Config:
    """Drops a reward that a Python function replaces. A resume keeps its run's date and its way of reading data."""
    if functions.reward and config.reward.function:
        log.warning("reward.function does nothing: the function that was passed to train() grades")
        config = config.model_copy(update={"reward": config.reward.model_copy(update={"function": None})})
    if previous:
        config = _dated(config, previous.settings.get("prompt", {}).get("date"))
        config = config.model_copy(update={"data": config.data.with_reading_of(previous.settings)})
        resuming.check_settings(previous.settings, config.public())
    return config


def _open_audit(stack: ExitStack, url: str | None, folder: RunFolder) -> Database:
    """Checks a database that the config names. The run's own file is not created yet."""
    database = stack.enter_context(closing(Database(parse_database_url(url) if url else sqlite_url(folder.audit))))
    if url:
        database.check()
    return database


def _checked_inputs(
    problems: Sequence[Problem],
    eval_sets: Sequence[EvalSet],
    grader: Grader,
    functions: UserFunctions,
    previous: RunManifest | None,
    *,
    has_bonuses: bool,
) -> dict[str, str]:
    """Returns the hashes of the data and the functions' names. Raises if a resume has changed any."""
    hashes = resuming.data_inputs(problems, eval_sets) | {FUNCTIONS_KEY: repr(functions.names())}
    others_read_them = bool(functions.guidance) or has_bonuses
    hashes |= resuming.column_inputs(problems, eval_sets, grader, others_read_them=others_read_them)
    resuming.check_inputs(previous.inputs if previous else {}, hashes)
    return hashes


async def _fresh_hints(
    config: Config, problems: Sequence[Problem], client: AsyncHintClient, grader: Grader, screener: Grader | None
) -> FreshHints | None:
    """Returns the source of hints, unless they are stored ones. Raises if it could never give one."""
    if (source := config.guidance.source) == "stored":
        return None
    if source == "feedback" and not any(map(grader.reads_columns, problems)):
        raise InputError(
            "guidance.source is `feedback`, and the graders of maths, multiple choice and text give none. "
            "It is for code, or a reward function that returns hintrl.Score(reward, correct, feedback)"
        )
    if source == "attempt":
        try:
            await client.write([])
        except ServiceError as error:
            if error.status is None:
                raise
            raise InputError(f"guidance.source is `attempt`, which takes a teacher: {error}") from error
    return FreshHints(source, client, partial(screen_hints, screen=client.screen, grader=screener))


def _known_hints(problem: Problem, config: Config, guidance: Guidance, hints: HintLookup | None) -> list[Hint]:
    """Returns the hints or the prefix that the problem's prompt may get, as far as they are known now."""
    if guidance.needs == "prefixes":
        return [prefixes.longest_prefix(problem.solution or "", config.guidance)]
    return [*filter(None, [hints.known(problem)]), *map(Hint, problem.further_hints)] if hints else []


def _previous_manifest(folder: RunFolder, start: StartMode) -> RunManifest | None:
    previous = None if start is StartMode.FRESH else folder.read_manifest()
    if previous is None:
        if start is StartMode.RESUME:
            raise InputError(f"{folder.path} holds no run to resume. --auto-resume starts one where there is none.")
        folder.check_free()
    return previous


def _dated(config: Config, date: datetime.date | str | None) -> Config:
    """Gives `prompt.date` its value. run.json keeps it with the other settings, for a resume and for `hintrl eval`."""
    return config.model_copy(update={"prompt": config.prompt.dated(date)})


def _check_sampler(
    config: Config, inference: AsyncInferenceClient | None, prompts: PromptBuilder, background: BackgroundLoop
) -> int | None:
    """Returns the inference service's context, which may be shorter than the model's."""
    from hintrl.sampling.placement import Placement
    from hintrl.sampling.service import check_served_model
    from hintrl.training.model_check import check_model
    from hintrl_engine.model_files import adapter_base
    from hintrl_services.inference.vllm.launcher import find_command

    if adapter_base(config.model.source):
        raise InputError(f"{config.model.name} is an adapter. To train on from it, give its run's folder.")
    check_model(config)
    if config.vllm.replicas:
        find_command(config.vllm.command)
    if (setting := config.rollout.overlapping_setting) and Placement.of(config).sleeps:
        raise InputError(f"{setting} needs vllm.replicas on other GPUs than the trainer's")
    return background.run(check_served_model(inference, config.model.source, prompts)) if inference else None


def _check_lengths(
    cases: Sequence[tuple[Problem, Sequence[Hint]]],
    prompts: PromptBuilder,
    limit: PromptLimit,
    solution_limit: int | None,
    passed: Mapping[str, Any],
    progress: Progress,
) -> str:
    """Measures the prompts and solutions, unless the same ones have `passed`. Returns a hash of the inputs."""
    texts = ((p.statement, p.kind, p.solution, [(h.text, h.is_prefix) for h in hints]) for p, hints in cases)
    key = resuming.digest(chain([limit.tokens, solution_limit], prompts.definition(), texts))
    if passed.get("lengths") != key:
        if solution_limit is not None:
            progress.begin(f"measuring the solutions of {len(cases):,} problems", len(cases))
            check_solutions([problem for problem, _ in cases], prompts, solution_limit, progress)
        progress.begin(f"measuring the prompts of {len(cases):,} problems", len(cases))
        limit.check(prompts, cases, progress)
    return key


def _log_summary(config: Config, problems: Sequence[Problem], hints: HintLookup | None, order: DataOrder) -> None:
    steps = f"{order.steps} steps of {config.rollout.prompts} x {config.rollout.group_size} samples"
    log.info("%s on %s: %d problems, %s", config.method, config.model.name, len(problems), steps)
    if hints is None:
        return
    if missing := sum(hints.known(problem) is None for problem in problems):
        consequence = "They stay plain GRPO groups unless the hint service gets one."
        log.warning("%d of %d problems have no hint. %s", missing, len(problems), consequence)
    else:
        log.info("every problem has a hint")
