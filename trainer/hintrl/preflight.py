"""Checks everything that can be checked before any weights load. This is all that `--dry-run` does."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hintrl.config import Config
from hintrl.data.check import gradable, leaks
from hintrl.data.order import DataOrder
from hintrl.data.problem import Problem
from hintrl.data.selection import select
from hintrl.evaluation.exam import Exam, set_exams
from hintrl.output import Output
from hintrl.rollout.hint_book import HintBook
from hintrl.stack import connect
from hintrl_client import AsyncHintClient, AsyncRewardClient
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
    exams: list[Exam]


@contextmanager
def prepare(config: Config) -> Iterator[Plan]:
    """The quick checks come first, before torch is imported. Nothing is written to the run's folder."""
    output, services = Output(Path(config.output).expanduser()), config.services
    output.check_free()
    problems, benchmarks = select(config.data, evaluating=config.eval.every != 0)
    with ExitStack() as stack:
        url = parse_url(config.audit.url) if config.audit.url else sqlite_url(output.audit)
        database = stack.enter_context(closing(Database(url)))
        if config.audit.url:
            database.check()
        runner = stack.enter_context(asyncio.Runner())
        reward_service = connect(stack, runner, AsyncRewardClient, services.reward_url, services.retry_for)
        if services.reward_url:
            reward_service()

        from hintrl.methods import find_method

        method, hint_service, hints = find_method(config.method), None, None
        if method.uses_hints:
            hint_service = connect(stack, runner, AsyncHintClient, services.hints_url, services.retry_for)

        from hintrl.rollout.model_text import PromptLimit, check_exams, load_prompts

        prompts, context = load_prompts(config.model.name, config.prompt, config.rollout.stop_tokens)
        rewards = reward_service()
        problems = runner.run(gradable(problems, rewards.grade))
        exams = runner.run(set_exams(benchmarks, config, rewards.grade))
        if hint_service:
            hints = runner.run(_gather_hints(problems, hint_service()))

        limit = PromptLimit.of(config.prompt.max_tokens, context, config.rollout.max_tokens, "rollout.max_tokens")
        limit.check(prompts, [(problem, hints.known(problem) if hints else None) for problem in problems])
        check_exams(exams, prompts, config.prompt.max_tokens, context)
        order = DataOrder(
            problems, seed=config.seed, batch_size=config.rollout.prompts, steps=config.steps, epochs=config.epochs
        )
        _describe(config, problems, hints, order)
        yield Plan(
            config, method, output, database, runner, rewards, hints, prompts, limit.tokens, problems, order, exams
        )


async def _gather_hints(problems: Sequence[Problem], client: AsyncHintClient) -> HintBook:
    if found := await leaks(problems, client.screen):
        log.warning(
            "%d of the data's own hints fail the screen, such as that of %s: %s. They are used all the same; "
            "`hintrl data convert --drop leaks` removes them.",
            *(len(found), found[0].problems[0].source, found[0].detail),
        )
    hints = HintBook(client)
    await hints.prefetch(problems)
    return hints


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
