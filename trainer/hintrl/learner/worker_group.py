"""Rank 0 decides what happens next, and every rank does it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Concatenate, ParamSpec, TypeVar

from hintrl.learner.ranks import Ranks
from hintrl.learner.worker import Worker
from hintrl.learner.zero import DivergedError

P = ParamSpec("P")
T = TypeVar("T")


class WorkerGroup:
    def __init__(self, member: Worker, ranks: Ranks) -> None:
        self.member = member
        self._ranks = ranks
        self.in_step = True
        """False once an action has broken off, after which the ranks may be waiting for different things."""

    def do(self, action: Callable[Concatenate[Worker, P], T], *arguments: P.args, **options: P.kwargs) -> T:
        """`action` is a method of Member. Returns rank 0's result."""
        self.in_step = False
        self._ranks.broadcast((action, arguments, options))
        try:
            result = action(self.member, *arguments, **options)
        except (DivergedError, OSError):  # all ranks raise the one, and only rank 0, at its very end, the other
            self.in_step = True
            raise
        self.in_step = True
        return result


@contextmanager
def open_worker_group(member: Worker, ranks: Ranks) -> Iterator[WorkerGroup]:
    team = WorkerGroup(member, ranks)
    try:
        yield team
    finally:
        if team.in_step:
            ranks.broadcast(None)


def serve_calls(member: Worker, ranks: Ranks) -> None:
    while (order := ranks.broadcast(None)) is not None:
        action, arguments, options = order
        with suppress(DivergedError):  # rank 0 has it too, and reports it
            action(member, *arguments, **options)
