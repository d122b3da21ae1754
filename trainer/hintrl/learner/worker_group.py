"""Runs a Worker's methods on every rank. Rank 0 decides what is called, and the others follow."""

from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from hintrl.learner.ranks import Ranks
from hintrl.learner.worker import Worker
from hintrl.learner.zero import DivergedError
from hintrl.records.training_sample import Logprobs, Response

P = ParamSpec("P")
T = TypeVar("T")


class WorkerGroup:
    def __init__(self, local: Worker, ranks: Ranks) -> None:
        self.local = local
        self.size = ranks.size
        self._ranks = ranks
        self.ranks_in_sync = True
        """False once a call has broken off, after which the ranks may be waiting for different things."""

    @property
    def updates(self) -> int:
        """The optimizer steps taken so far."""
        return self.local.learner.zero.updates

    def call_all(self, method: Callable[Concatenate[Worker, P], T], *arguments: P.args, **options: P.kwargs) -> T:
        """Calls a method of Worker on every rank, and returns rank 0's result."""
        self.ranks_in_sync = False
        self._ranks.broadcast((method, arguments, options))
        try:
            result = method(self.local, *arguments, **options)
        except BaseException as error:
            # Rank 0 fails to write only after its collectives.
            failed_writing = isinstance(error, OSError)
            self.ranks_in_sync = self._ranks.size == 1 or failed_writing or _is_on_every_rank(error, self.local)
            raise
        self.ranks_in_sync = True
        return result

    def score(self, responses: Sequence[Response]) -> Logprobs:
        return self.call_all(Worker.score, responses)

    def close(self) -> None:
        """Releases the other ranks from `serve_calls`."""
        if self.ranks_in_sync:
            self._ranks.broadcast(None)


def serve_calls(worker: Worker, ranks: Ranks) -> None:
    """Makes the calls that rank 0 broadcasts, until it closes the group."""
    while (call := ranks.broadcast(None)) is not None:
        method, arguments, options = call
        try:
            method(worker, *arguments, **options)
        except Exception as error:
            if not _is_on_every_rank(error, worker):  # otherwise rank 0 reports it
                raise


def _is_on_every_rank(error: BaseException, worker: Worker) -> bool:
    return isinstance(error, DivergedError) or error is worker.learner.shared_failure
