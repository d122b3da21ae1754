"""The processes of a run, as `deepspeed` and `torchrun` start them."""

import atexit
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from hintrl_client import HintrlError
from hintrl_engine.model.loading import local_device

T = TypeVar("T")


@dataclass
class Ranks:
    rank: int
    size: int
    device: torch.device
    control_group: dist.ProcessGroup | None

    def broadcast(self, value: T) -> T:
        """Returns rank 0's value, on every rank."""
        box = [value]
        if self.size > 1:
            with _explain_lost_rank():
                dist.broadcast_object_list(box, src=0, group=self.control_group)
        return box[0]

    def all_gather(self, value: T) -> list[T]:
        """Returns every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            with _explain_lost_rank():
                dist.all_gather_object(values, value, group=self.control_group)
        return values

    def share_failure(self, error: Exception | None) -> Exception | None:
        """Returns an error on every rank if any has one: its own, or else one with the text of the first rank's."""
        expected = isinstance(error, HintrlError)
        text = None
        if error is not None:
            text = str(error) if expected else "".join(traceback.format_exception(error)).rstrip()
        for rank, (is_message, theirs) in enumerate(self.all_gather((expected, text))):
            if error is None and theirs is not None:
                error = HintrlError(theirs) if is_message else RuntimeError(f"rank {rank} has failed:\n{theirs}")
        return error

    def close(self) -> None:
        """Ends the control group's threads, which destroying a group does only with its last reference.

        One may still be freeing the last message. That takes the GIL, and aborts a Python that is shutting down.
        """
        if self.control_group is not None and dist.is_initialized():
            dist.destroy_process_group(self.control_group)
        self.control_group = None


@contextmanager
def _explain_lost_rank() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise HintrlError(f"rank {dist.get_rank()} stops, because another rank has gone") from error


@cache
def init_distributed() -> Ranks:
    """Joins the other ranks, once for the process: DeepSpeed keeps its groups, so a second run needs the same ones."""
    os.environ.setdefault("LOCAL_RANK", "0")  # DeepSpeed reads it
    device = local_device(int(os.environ["LOCAL_RANK"]))
    backend = "nccl" if device.type == "cuda" else "gloo"
    if not dist.is_initialized():
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            dist.init_process_group(backend)
        else:
            store = dist.HashStore()  # type: ignore[attr-defined]  # it needs no port
            dist.init_process_group(backend, store=store, rank=0, world_size=1)
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    # The other ranks wait here while rank 0 samples, which may outlast any timeout fit for a collective.
    control_group = dist.new_group(backend="gloo", timeout=timedelta(days=7)) if dist.get_world_size() > 1 else None
    ranks = Ranks(dist.get_rank(), dist.get_world_size(), device, control_group)
    atexit.register(ranks.close)
    return ranks
