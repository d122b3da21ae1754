"""The client of the inference service."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import quote

from hintrl_client.inference_wire import (
    COMPACT,
    CompactGeneration,
    CompactResults,
    Done,
    GenerateRequest,
    Generation,
    Lease,
    LeaseRequest,
    ServedModel,
    ServedModels,
    WeightState,
    WeightUpdate,
)
from hintrl_client.transport import AsyncClient, Call
from hintrl_client.wire import Results

_CHUNK_BYTES = 2**22


class AsyncInferenceClient(AsyncClient):
    service = "inference service"
    connections = 256

    async def model(self) -> ServedModel:
        return (await self.send(Call("GET", "/v1/models", ServedModels))).data[0]

    async def generate(self, request: GenerateRequest) -> list[Generation]:
        """Returns one generation for each prompt, in order."""
        return (await self.send(Call("POST", "/v1/generate", Results[Generation], request))).results

    async def generate_compact(self, request: GenerateRequest) -> list[CompactGeneration | Generation]:
        """Like `generate`, but asks for ids and log-probs as bytes, which cost far less to send and to read."""
        call = Call("POST", "/v1/generate", CompactResults, request, headers={"accept": COMPACT})
        return (await self.send(call)).results

    async def weights(self) -> WeightState:
        return await self.send(Call("GET", "/v1/weights", WeightState, urgent=True))

    async def lease(self, run: str) -> Lease:
        """Takes or renews the sole right to send weights. Raises with status 409 if another run has it."""
        return await self.send(Call("POST", "/v1/lease", Lease, LeaseRequest(run=run), urgent=True))

    async def release(self, run: str) -> None:
        """Gives up the lease. It is not retried, since a lease expires anyway."""
        await self._send_once(Call("POST", "/v1/lease", Lease, LeaseRequest(run=run, release=True)), timeout=5)

    async def upload(self, run: str, file: Path, digest: str) -> None:
        """Streams a safetensors file with this SHA-256, for an update that follows."""

        async def chunks() -> AsyncIterator[bytes]:
            with file.open("rb") as stream:
                while chunk := await asyncio.to_thread(stream.read, _CHUNK_BYTES):
                    yield chunk

        path = f"/v1/weights/files/{digest}?run={quote(run, safe='')}"
        await self.send(Call("PUT", path, Done, stream=chunks, urgent=True))

    async def update(self, update: WeightUpdate) -> WeightState:
        return await self.send(Call("POST", "/v1/weights", WeightState, update, urgent=True))

    async def sleep(self, run: str) -> None:
        """Has vLLM free its GPU until the next request."""
        await self.send(Call("POST", "/v1/sleep", Done, LeaseRequest(run=run)))
