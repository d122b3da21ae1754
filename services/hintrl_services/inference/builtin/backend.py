"""The built-in engine behind the service. New weights are a second model, which replaces the first if it works."""

import asyncio
from typing import Literal

from hintrl_client import InputError
from hintrl_client.inference_wire import BROKEN_WEIGHTS
from hintrl_services.common.errors import NamedRefusal, invalid
from hintrl_services.inference.base_model import BaseModel
from hintrl_services.inference.builtin.engine import Engine
from hintrl_services.inference.builtin.loading import Precision, load_causal_config, load_model, local_device
from hintrl_services.inference.sampler import ONE_TOKEN, BrokenWeightsError, Sample, SampleRequest
from hintrl_services.inference.weight_store import Weights


class BuiltinBackend:
    kind: Literal["vllm", "builtin"] = "builtin"
    _engine: Engine

    def __init__(self, base: BaseModel, precision: Precision) -> None:
        self.context: int | None = getattr(
            load_causal_config(base.name).get_text_config(), "max_position_embeddings", None
        )
        self._precision = precision

    async def load(self, weights: Weights) -> None:
        try:
            engine = Engine(await asyncio.to_thread(load_model, weights.folder, local_device(), self._precision))
            await engine.sample(ONE_TOKEN)
        except BrokenWeightsError as error:
            raise NamedRefusal(BROKEN_WEIGHTS, str(error)) from error
        except InputError as error:
            raise invalid(str(error)) from error
        await engine.sync(weights.version)
        self._engine = engine

    async def sample(self, request: SampleRequest) -> list[Sample]:
        # In a task of its own, since on a CPU the engine waits for a caller until it asks again or ends.
        return await asyncio.create_task(self._engine.sample(request))

    async def sleep(self) -> None:
        """Its caches are freed whenever it is idle."""

    async def check(self) -> None:
        """It lives in this process."""
