"""The built-in engine behind the service.

Whole weights become a second model, which replaces the first if it works. A patch changes the model in place, and is
undone if the model then does not work.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Literal

import torch
from torch import Tensor

from hintrl_client import InputError
from hintrl_client.inference_wire import BROKEN_WEIGHTS
from hintrl_engine.decoding.engine import Engine
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.layout import split_by_layer, text_parameters, to_checkpoint_layout
from hintrl_engine.model.loading import Precision, load_causal_config, load_model, local_device
from hintrl_engine.model_source import ModelSource
from hintrl_engine.sampler import ONE_TOKEN_REQUEST, BrokenWeightsError, Sample, SampleRequest
from hintrl_services.common.errors import ErrorWithCode, invalid
from hintrl_services.inference.base_checkpoint import BaseCheckpoint
from hintrl_services.inference.weights import Weights

_DTYPES = {"F32": torch.float32, "BF16": torch.bfloat16, "F16": torch.float16}


class BuiltinBackend:
    kind: Literal["vllm", "builtin"] = "builtin"
    _model: CausalModel
    _engine: Engine
    precision: str | None
    cache_scope: str

    def __init__(self, base: BaseCheckpoint, precision: Precision) -> None:
        config = load_causal_config(base.source).get_text_config()
        self.max_model_len: int | None = getattr(config, "max_position_embeddings", None)
        self._precision, self._trusts_code = precision, base.source.trust_remote_code
        self._checksum: str | None = None

    async def load(self, weights: Weights) -> None:
        try:
            if not await self._try_patching(weights):
                await self._reload(weights)
        except BrokenWeightsError as error:
            raise ErrorWithCode(BROKEN_WEIGHTS, str(error)) from error
        except InputError as error:
            raise invalid(str(error)) from error
        await self._engine.sync(weights.version)
        self._checksum = weights.checksum

    async def _reload(self, weights: Weights) -> None:
        source = ModelSource((await asyncio.to_thread(weights.flatten)).folder, trust_remote_code=self._trusts_code)
        model = await asyncio.to_thread(lambda: load_model(source, local_device(), self._precision))
        engine = Engine(model)
        await engine.sample(ONE_TOKEN_REQUEST)
        self._model, self._engine = model, engine
        self.precision = self.cache_scope = f"{str(model.network.dtype).removeprefix('torch.')} on {model.device.type}"

    async def _try_patching(self, weights: Weights) -> bool:
        if weights.patch_of is None or weights.patch_of != self._checksum:
            return False
        await self._engine.sync(weights.version)  # an abandoned sample may still be running
        return await asyncio.to_thread(_patch_in_place, self._model, weights)

    async def sample(self, request: SampleRequest) -> list[Sample]:
        # In a task of its own, since on a CPU the engine waits for a caller until it asks again or ends.
        return await asyncio.create_task(self._engine.sample(request))

    async def sample_until_interrupted(self, requests: Sequence[SampleRequest]) -> list[Sample]:
        return [sample for part in await asyncio.gather(*map(self.sample, requests)) for sample in part]

    @asynccontextmanager
    async def interrupting(self) -> AsyncIterator[None]:
        self._engine.interrupted = True
        try:
            yield
        finally:
            self._engine.interrupted = False

    async def sleep(self) -> None:
        """Does nothing: the engine frees its caches whenever it is idle."""

    async def check(self) -> None:
        """Does nothing: the engine is in this process."""


def _views(model: CausalModel, stored: Iterable[str]) -> dict[str, Tensor]:
    """Returns the checkpoint's tensors that lie whole inside one of the model's, as flat views of those."""
    views, names = {}, set(stored)
    for part in split_by_layer(text_parameters(model.network)):
        storages = {parameter.untyped_storage().data_ptr() for parameter in part.values()}
        for name, tensor in to_checkpoint_layout(model.network, part, names).items():
            if tensor.untyped_storage().data_ptr() in storages and tensor.is_contiguous():
                views[name] = tensor.detach().view(-1)
    return views


@torch.no_grad()
def _patch_in_place(model: CausalModel, weights: Weights) -> bool:
    """Applies the last patch of `weights`. Returns False, and changes nothing, if the model has no place for it."""
    patch = weights.load_last_patch()
    views = _views(model, patch.tensors)
    if not all(name in views and patch.tensors[name].dtype in _DTYPES for name in patch.names):
        return False
    undo = []
    try:
        for name, indices, values in patch:
            target, places = views[name], torch.from_numpy(indices).to(model.device)
            undo.append((target, places, target.index_select(0, places)))
            target[places] = torch.from_numpy(values).view(_DTYPES[patch.tensors[name].dtype]).to(target)
        if not model.logits(model.hidden_states([ONE_TOKEN_REQUEST.prompt[:1]])[0]).isfinite().all():
            raise BrokenWeightsError("with the patch, the model's logits are not finite")
    except BaseException:
        for target, places, before in reversed(undo):
            target[places] = before
        raise
    return True
