"""The one place where a command gets its graders."""

from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, TypeVar

from hintrl.config.data_settings import ReaderConfig
from hintrl.config.reward_settings import RewardConfig
from hintrl.config.settings import ServicesConfig
from hintrl.records.bonus import Bonus
from hintrl.records.problem import Problem
from hintrl.rewards.function_pool import FunctionPool
from hintrl.runtime.background import BackgroundLoop
from hintrl.stack.services import Connector, local_rewards
from hintrl_client import AsyncRewardClient, InputError
from hintrl_client.functions import RewardCall, RewardFunction
from hintrl_client.grading import FunctionGrader, Grader, RewardBackend, get_grader, offered_kinds
from hintrl_client.wire import Extraction

ReaderT = TypeVar("ReaderT", bound=ReaderConfig)


class Grading:
    """The user's function grades every row, or else the reward service grades each row by its kind.

    What it starts ends with `stack`, and its graders run on `background`. Nothing starts before it is needed.
    """

    def __init__(
        self,
        stack: ExitStack,
        background: BackgroundLoop,
        config: RewardConfig,
        services: ServicesConfig,
        *,
        function: RewardFunction | None = None,
        in_process: bool = False,
    ) -> None:
        """`function` is one from Python, in place of the config's. `in_process` spares a service without a URL."""
        self._stack, self.background, self.config, self._services = stack, background, config, services
        self._python_function, self._in_process = function, in_process
        self._pools: dict[str, FunctionPool] = {}

    @property
    def has_function(self) -> bool:
        return bool(self._python_function or self.config.function)

    def for_reading(self, config: ReaderT) -> ReaderT:
        """Returns the reader's settings, told whether rows need an answer and which kinds there are."""
        if self.has_function:
            return config.for_grading(function=True)
        return config.for_grading(kinds=lambda: self.background.run(offered_kinds(self.service)).kinds)

    def start(self) -> None:
        """Starts the processes, so that they get ready while the caller does other work. A wrong URL fails now."""
        if self.config.function and not self._python_function:
            self._pool(self.config.function, self.config.function)
        for bonus in self.config.bonus:
            self._pool(bonus.function, f"{bonus.function} (the bonus {bonus.name})")
        if not self.has_function:
            ready = self._connection
            if self._services.reward_url:
                ready()

    def grader(self, problems: Iterable[Problem], extraction: Extraction = "boxed") -> Grader:
        """Returns the grader of these problems. It raises an InputError if it cannot grade the kind of one."""
        grader = self.function or get_grader(self.service, extraction)
        examples = {problem.kind: problem for problem in reversed(list(problems))}
        for kind, reason in self.background.run(grader.refusals(list(examples.values()))).items():
            raise InputError(f"{examples[kind].source} is of the kind {kind}, which cannot be graded: {reason}")
        return grader

    @cached_property
    def function(self) -> Grader | None:
        if function := self._python_function:
            name = getattr(function, "__qualname__", type(function).__qualname__)
            call = RewardCall(function, name, self.config.timeout, self.config.concurrency)
            return FunctionGrader(self._stack.enter_context(closing(call)))
        return self._loaded(self.config.function, self.config.function) if self.config.function else None

    @cached_property
    def bonuses(self) -> Sequence[Bonus]:
        return [
            Bonus(each.name, each.weight, self._loaded(each.function, f"{each.function} (the bonus {each.name})"))
            for each in self.config.bonus
        ]

    @cached_property
    def service(self) -> RewardBackend:
        return self._connection()

    @cached_property
    def _connection(self) -> Callable[[], RewardBackend]:
        services = self._services
        if self._in_process and not services.reward_url:
            service = self.background.run(local_rewards().__aenter__())
            self._close_later(service.aclose)
            return lambda: service
        connector = Connector(self._stack, self.background, services.retry_for)
        return connector.connect(AsyncRewardClient, services.reward_url)

    def _pool(self, spec: str, name: str) -> FunctionPool:
        if name not in self._pools:
            pool = FunctionPool(spec, name, timeout=self.config.timeout, concurrency=self.config.concurrency)
            self._pools[name] = pool
            self._close_later(pool.aclose)
        return self._pools[name]

    def _loaded(self, spec: str, name: str) -> Grader:
        pool = self._pool(spec, name)
        self.background.run(pool.start())
        return FunctionGrader(pool, pool.version)

    def _close_later(self, close: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._stack.callback(lambda: self.background.run(close()))
