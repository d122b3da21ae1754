"""The interface between the service and vLLM or the built-in engine."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, Protocol

from hintrl_engine.sampler import Sample, SampleRequest
from hintrl_services.inference.weights import Weights


class Backend(Protocol):
    kind: Literal["vllm", "builtin"]
    max_model_len: int | None
    precision: str | None
    """The precision and the kind of device, such as `bfloat16 on cuda`, where they are known."""
    cache_scope: str
    """Stands for all that decides a sample besides the request and the base model's and the weights' files."""

    async def load(self, weights: Weights) -> None:
        """Serves `weights`, or after a failure the earlier weights. Nothing samples meanwhile.

        A back end that holds the weights before the last patch may apply just that.
        """

    async def sample(self, request: SampleRequest) -> list[Sample]: ...

    async def sample_until_interrupted(self, requests: Sequence[SampleRequest]) -> list[Sample]:
        """Returns the samples of all the requests, which share a prefix. An interrupted one is short, or even empty."""

    def interrupting(self) -> AbstractAsyncContextManager[None]:
        """Makes such calls return at once during the block. `load` must come next."""

    async def sleep(self) -> None:
        """Frees the GPU until the next call, if that is possible."""

    async def check(self) -> None:
        """Raises unless a request could be served."""
