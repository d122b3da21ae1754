"""The `Sampler` that calls the inference service."""

import asyncio
import logging

from hintrl.sampling.weight_sources import WeightSource, WeightTransfer
from hintrl_client import AsyncInferenceClient, GenerateRequest, ServiceError, WeightUpdate
from hintrl_client.inference_wire import BROKEN_WEIGHTS, WeightState
from hintrl_engine.sampler import BrokenWeightsError, Sample, SampleRequest
from hintrl_services.inference.encoding import to_samples

log = logging.getLogger(__name__)

_UPLOAD_ATTEMPTS = 2


class RemoteSampler:
    def __init__(
        self, client: AsyncInferenceClient, run: str, source: WeightSource, shared_as: str | None = None
    ) -> None:
        """`sync` sends the weights that `source` then has: from the shared folder `shared_as`, or by upload."""
        self._client, self._run, self._source, self._shared_as = client, run, source, shared_as
        self._sending = asyncio.Condition()
        self._source_is_changing = False
        self._state: WeightState | None = None
        self._version = self._bytes_sent = 0
        self._last_shared: WeightTransfer | None = None
        """The last offer that the service took from the shared folder, so that its bytes count once."""

    async def sample(self, request: SampleRequest) -> list[Sample]:
        try:
            return await self._sample(request)
        except ServiceError as error:
            if error.status != 409:
                raise
        async with self._sending:
            await self._sending.wait_for(lambda: not self._source_is_changing)
            if self._state and (await self._client.weights()).model_copy(update={"lease": None}) != self._state:
                log.warning("the inference service has lost this run's weights, and gets them again")
                await self._send()
        return await self._sample(request)

    async def release_source(self) -> None:
        """Leaves the source alone until the next `sync`, so that it can take new weights while sampling goes on."""
        async with self._sending:
            self._source_is_changing = True

    async def sync(self, version: int) -> None:
        async with self._sending:
            self._version, self._source_is_changing = version, False
            self._sending.notify_all()
            await self._send()

    def take_bytes_sent(self) -> int:
        """Returns the size of the files that were uploaded or shared since the last call."""
        count, self._bytes_sent = self._bytes_sent, 0
        return count

    async def renew_lease(self, seconds: float) -> None:
        """Renews the lease forever, so that it outlasts a long update. What fails here fails the next sync too."""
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
            top_p=request.truncation.top_p,
            top_k=request.truncation.top_k,
            max_tokens=request.max_tokens,
            stop=sorted(request.stop),
            weight_version=self._state.version,
            checksum=None if request.partial else self._state.checksum,
            follow_run=self._run if request.partial else None,
            cache=request.cache,
        )
        (generation,) = await self._client.generate_compact(body)
        return to_samples(generation)

    async def _send(self) -> None:
        """Makes the source's offers in turn, until the service takes one."""
        offers, refusal = self._source.offers(), None
        while offer := await asyncio.to_thread(next, offers, None):
            if refusal:
                log.info("the weights are sent whole, as %s", refusal)
            try:
                self._state = (await self._put(offer)).model_copy(update={"lease": None})
            except ServiceError as error:
                if error.code == BROKEN_WEIGHTS:
                    raise BrokenWeightsError(str(error)) from error
                if not offer.patch_of or error.status not in (404, 422):
                    raise
                refusal = error
                continue
            if offer.expected_checksum in (None, self._state.checksum):
                return

    async def _put(self, offer: WeightTransfer) -> WeightState:
        """Requests the update, and uploads the files only if the service lacks them. A restart may lose an upload."""
        update = WeightUpdate(
            run=self._run,
            version=self._version,
            files=await asyncio.to_thread(lambda: offer.digests),
            folder=self._shared_as,
            adapter=offer.adapter,
            patch_of=offer.patch_of,
        )
        for _ in range(_UPLOAD_ATTEMPTS):
            try:
                state = await self._client.update(update)
            except ServiceError as error:
                if error.status != 404:
                    raise
            else:
                if self._shared_as and offer is not self._last_shared:
                    self._last_shared, self._bytes_sent = offer, self._bytes_sent + offer.nbytes
                return state
            for path in offer.paths:
                await self._client.upload(self._run, path, offer.digests[path.name])
            self._bytes_sent += offer.nbytes
        return await self._client.update(update)
