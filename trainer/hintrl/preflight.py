"""Checks everything that can be checked before any weights load. This is all that `--dry-run` does."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hintrl.config import Config
from hintrl.data.order import DataOrder
from hintrl.data.problem import Problem
from hintrl.data.reader import read_problems
from hintrl.output import Output
from hintrl.rollout.hint_book import HintBook
from hintrl.stack import service
from hintrl_client import AsyncHintClient, AsyncRewardClient, InputError, RewardItem
from hintrl_services.common.database import Database, parse_url, sqlite_url

if TYPE_CHECKING:
    from hintrl.methods import Method
    from hintrl.rollout.prompts import Prompts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start, with its services up."""

    config: Config
    method: "Method"
    output: Output
    database: Database
    runner: asyncio.Runner
    rewards: AsyncRewardClient
    hints: HintBook | None
    prompts: "Prompts"
    prompt_limit: int
    problems: list[Problem]
    order: DataOrder


@contextmanager
def prepare(config: Config) -> Iterator[Plan]:
    """The quick checks come first, before torch is imported. Nothing is written to the run's folder."""
    output = Output(Path(config.output).expanduser())
    output.check_free()
    problems = read_problems(config.data.train)
    with ExitStack() as stack:
        url = parse_url(config.audit.url) if config.audit.url else sqlite_url(output.audit)
        database = stack.enter_context(closing(Database(url)))
        if config.audit.url:
            database.check()
        reward_address = stack.enter_context(service("reward", config.services.reward_url))

        from hintrl.methods import find_method
        from hintrl.rollout.model_text import load_prompts

        method = find_method(config.method)
        hint_address = stack.enter_context(service("hints", config.services.hints_url)) if method.uses_hints else None
        runner = stack.enter_context(asyncio.Runner())
        rewards = reward_address.client(AsyncRewardClient, config.services.retry_for)
        stack.callback(lambda: runner.run(rewards.aclose()))
        runner.run(rewards.check(reward_address.start_seconds))
        problems = runner.run(_gradable(problems, rewards))
        hints = None
        if hint_address:
            hint_client = hint_address.client(AsyncHintClient, config.services.retry_for)
            stack.callback(lambda: runner.run(hint_client.aclose()))
            runner.run(hint_client.check(hint_address.start_seconds))
            hints = HintBook(hint_client)
            runner.run(hints.prefetch(problems))

        prompts, context = load_prompts(config.model.name, config.prompt, config.rollout.stop_tokens)
        limit = _check_lengths(problems, hints, prompts, context, config)
        order = DataOrder(
            problems,
            seed=config.seed,
            batch_size=config.rollout.prompts,
            steps=config.steps,
            epochs=config.epochs,
        )
        _describe(config, problems, hints, order)
        yield Plan(config, method, output, database, runner, rewards, hints, prompts, limit, problems, order)


async def _gradable(problems: Sequence[Problem], rewards: AsyncRewardClient) -> list[Problem]:
    golds = list(dict.fromkeys((problem.answer, problem.kind) for problem in problems))
    verdicts = await rewards.grade(RewardItem(completion="", answer=answer, kind=kind) for answer, kind in golds)
    bad = {gold for gold, verdict in zip(golds, verdicts, strict=True) if verdict.status == "bad_gold"}
    left_out = [problem for problem in problems if (problem.answer, problem.kind) in bad]
    if len(left_out) == len(problems):
        raise InputError(f"no answer can be graded; the first is {problems[0].answer!r} in {problems[0].source}")
    if left_out:
        examples = "; ".join(f"{problem.answer!r} in {problem.source}" for problem in left_out[:3])
        log.warning("%d problems are left out, as their answers cannot be graded: %s", len(left_out), examples)
    return [problem for problem in problems if (problem.answer, problem.kind) not in bad]


def _check_lengths(
    problems: Sequence[Problem],
    hints: HintBook | None,
    prompts: "Prompts",
    context: int | None,
    config: Config,
) -> int:
    from hintrl.rollout.model_text import PromptLimit

    limit = PromptLimit.of(config.prompt.max_tokens, context, config.rollout.max_tokens, "rollout.max_tokens")
    limit.check(prompts, [(problem, hints.known(problem) if hints else None) for problem in problems])
    return limit.tokens


def _describe(config: Config, problems: Sequence[Problem], hints: HintBook | None, order: DataOrder) -> None:
    rollout = config.rollout
    log.info(
        "%s on %s: %d problems, %d steps of %d x %d samples",
        *(config.method, config.model.name, len(problems), order.steps, rollout.prompts, rollout.group_size),
    )
    if hints is not None:
        missing = sum(hints.known(problem) is None for problem in problems)
        if missing:
            log.warning(
                "%d of %d problems have no hint. They stay plain GRPO groups unless the hint service gets one.",
                *(missing, len(problems)),
            )
        else:
            log.info("every problem has a hint")
