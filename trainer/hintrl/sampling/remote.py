"""The `Sampler` that calls the inference service."""

import asyncio
import logging

from hintrl_client import AsyncInferenceClient, GenerateRequest, InputError, ServiceError, WeightUpdate
from hintrl_client.inference_wire import BROKEN_WEIGHTS, Adapter, WeightState, checksum
from hintrl_services.inference import model_files
from hintrl_services.inference.encoding import samples_of
from hintrl_services.inference.sampler import BrokenWeightsError, Sample, SampleRequest

log = logging.getLogger(__name__)

_TRIES = 3


class RemoteSampler:
    def __init__(self, client: AsyncInferenceClient, run: str, model: str, shared_as: str | None = None) -> None:
        """`sync` sends the weights that are then in `model`: from the shared folder `shared_as`, or by upload."""
        self._client, self._run, self._model, self._shared_as = client, run, model, shared_as
        self._sending = asyncio.Lock()
        self._state: WeightState | None = None
        self._base_checksum: str | None = None

    async def sample(self, request: SampleRequest) -> list[Sample]:
        try:
            return await self._sample(request)
        except ServiceError as error:
            if error.status != 409:
                raise
        async with self._sending:
            if self._state and (await self._client.weights()).model_copy(update={"lease": None}) != self._state:
                log.warning("the inference service has lost this run's weights, and gets them again")
                await self._send()
        return await self._sample(request)

    async def sync(self, version: int) -> None:
        async with self._sending:
            self._update = await asyncio.to_thread(self._describe, version)
            await self._send()

    async def hold_lease(self, seconds: float) -> None:
        """Renew it for ever, so that it lasts through a long update. What fails here fails the next sync too."""
        while True:
            await asyncio.sleep(seconds / 4)
            try:
                await self._client.lease(self._run)
            except ServiceError as error:
                log.warning("could not renew the lease: %s", error)

    async def sleep(self) -> None:
        await self._client.sleep(self._run)

    async def _sample(self, request: SampleRequest) -> list[Sample]:
        if self._state is None:
            raise RuntimeError("sync must come before the first sample")
        body = GenerateRequest(
            prompts=[list(request.prompt)],
            seeds=list(request.seeds),
            temperature=request.temperature,
            max_tokens=request.max_tokens,
            stop=sorted(request.stop),
            weight_version=self._state.version,
            checksum=self._state.checksum,
            cache=request.cache,
        )
        (generation,) = await self._client.generate_compact(body)
        return samples_of(generation)

    def _describe(self, version: int) -> WeightUpdate:
        self._files = {file.name: file for file in model_files.weight_files(self._model)}
        if any(file.suffix != ".safetensors" for file in self._files.values()):
            raise InputError(f"the inference service takes only safetensors files, and {self._model} has none")
        adapter = None
        if base := model_files.adapter_base(self._model):
            self._base_checksum = self._base_checksum or checksum(model_files.digests(model_files.weight_files(base)))
            alpha = model_files.adapter_settings(self._model)["lora_alpha"]
            adapter = Adapter(alpha=alpha, base_checksum=self._base_checksum)
        files = model_files.digests(list(self._files.values()))
        return WeightUpdate(run=self._run, version=version, files=files, folder=self._shared_as, adapter=adapter)

    async def _send(self) -> None:
        """Asking first spares the upload of weights that the service has. A restart may lose an upload."""
        for tries_left in reversed(range(_TRIES)):
            try:
                self._state = (await self._client.update(self._update)).model_copy(update={"lease": None})
                return
            except ServiceError as error:
                if error.code == BROKEN_WEIGHTS:
                    raise BrokenWeightsError(str(error)) from error
                if error.status != 404 or not tries_left:
                    raise
            for name, digest in self._update.files.items():
                await self._client.upload(self._run, self._files[name], digest)
