"""Several vLLM replicas as one back end. A replica gets traffic only while it holds the current weights."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Literal

from starlette.exceptions import HTTPException

from hintrl_client import HintrlError, InputError
from hintrl_client.concurrently import concurrently
from hintrl_client.inference_wire import BROKEN_WEIGHTS
from hintrl_engine.sampler import ONE_TOKEN_REQUEST, Sample, SampleRequest
from hintrl_services.common.errors import ErrorWithCode, invalid
from hintrl_services.inference.vllm.loader import WeightLoader
from hintrl_services.inference.vllm.replica import COMPLETIONS, Replica, ReplicaDownError, ReplicaRefusedError
from hintrl_services.inference.vllm.setup_checks import check_logprobs, check_tokenizer, check_weight_api
from hintrl_services.inference.weight_store import WeightStore
from hintrl_services.inference.weights import Weights

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0


class VllmBackend:
    kind: Literal["vllm", "builtin"] = "vllm"
    precision: str | None = None
    cache_scope: str

    def __init__(self, replicas: Sequence[Replica], store: WeightStore, update_seconds: float) -> None:
        """Each replica's `fetch_model_info` must have been called."""
        self._replicas = replicas
        self._base = store.base
        self._weights = store.base_weights
        self._loaders = {each: WeightLoader(each, store, update_seconds) for each in replicas}
        self._checked: set[Replica] = set()
        self._update_lock = asyncio.Lock()
        """Held through an update, and while a replica that was out is given the weights."""
        self._wake_lock = asyncio.Lock()
        self.max_model_len: int | None = min(replica.model["max_model_len"] for replica in replicas)

    @property
    def serving(self) -> list[Replica]:
        return [replica for replica in self._replicas if replica.fault is None]

    async def start(self, weights: Weights) -> None:
        """Gives every replica `weights`, and raises unless all pass the set-up checks."""
        self._weights = weights
        for replica in self._replicas:
            await self._admit(replica)

    async def monitor(self) -> None:
        """Checks the replicas' health and readmits those that are out, for as long as the service runs."""
        await asyncio.gather(*map(self._monitor, self._replicas))

    async def _monitor(self, replica: Replica) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if replica.fault is not None:
                    await self._readmit(replica)
                    log.info("%s is back, with version %d", replica.name, self._weights.version)
                elif not await replica.has_weights(self._weights):
                    async with self._update_lock:  # it may have answered in the middle of an update
                        await self._require_weights(replica)
            except HintrlError as error:
                self._mark_unhealthy(replica, error)
            except Exception as error:  # such as a reply of another shape; nobody else would bring a replica back
                if replica.fault != (fault := f"{replica.name} could not be checked: {error!r}"):
                    log.exception(fault)
                replica.fault = fault

    async def load(self, weights: Weights) -> None:
        async with self._update_lock:
            await self._load(weights)

    async def _load(self, weights: Weights) -> None:
        await self.check()
        targets = self.serving
        failures = await asyncio.gather(*(self._try_loading(replica, weights) for replica in targets))
        outcomes = dict(zip(targets, failures, strict=True))
        refusals = {replica: error for replica, error in outcomes.items() if isinstance(error, ReplicaRefusedError)}
        if not refusals and None in failures:
            self._weights = weights
            return
        alive = [replica for replica, error in outcomes.items() if not isinstance(error, ReplicaDownError)]
        await asyncio.gather(*(self._try_loading(replica, self._weights) for replica in alive))
        # A replica that cannot take the earlier weights either is at fault itself, and the caller should try again.
        refusal = next((error for replica, error in refusals.items() if replica.fault is None), None)
        if refusal is None:
            raise HintrlError(f"the weights were not taken: {next(filter(None, failures))}")
        if refusal.path == COMPLETIONS:
            raise ErrorWithCode(BROKEN_WEIGHTS, f"{refusal}. The earlier weights still serve.")
        needs = "--enable-lora, a large enough --max-lora-rank and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
        advice = f"An adapter needs {needs}." if weights.adapter else f"Can it read {weights.folder}?"
        raise invalid(f"{refusal}. The earlier weights still serve. {advice}")

    async def sample(self, request: SampleRequest) -> list[Sample]:
        return await self.sample_until_interrupted([request])

    async def sample_until_interrupted(self, requests: Sequence[SampleRequest]) -> list[Sample]:
        """Sends the whole group to the least busy replica, whose prefix cache then holds its prompt."""
        await self._wake()
        rows = sum(len(request.seeds) for request in requests)
        for _ in self._replicas:
            await self.check()
            replica = min(self.serving, key=lambda replica: replica.in_flight)
            replica.in_flight += rows
            try:
                await self._require_weights(replica)
                parts = await concurrently(replica.sample(request, self._weights) for request in requests)
                return [sample for part in parts for sample in part]
            except (ReplicaDownError, ReplicaRefusedError) as error:
                if isinstance(error, ReplicaRefusedError) and error.status == 400:
                    raise invalid(str(error)) from error
                self._mark_unhealthy(replica, error)
                if any(draft.tokens for request in requests for draft in request.drafts):
                    raise  # the caller has seen tokens that another replica may not draw
            finally:
                replica.in_flight -= rows
        raise self._no_replica_error()

    @asynccontextmanager
    async def interrupting(self) -> AsyncIterator[None]:
        """Pauses the replicas. If no `load` resumes one, it fails its next sample, and `monitor` readmits it."""

        async def interrupt(replica: Replica) -> None:
            try:
                await replica.interrupt()
            except (ReplicaDownError, ReplicaRefusedError) as error:
                self._mark_unhealthy(replica, error)

        try:
            await asyncio.gather(*(interrupt(each) for each in self._replicas if each.fault is None or each.in_flight))
            yield
        finally:
            for replica in self._replicas:
                replica.interrupted = False

    async def sleep(self) -> None:
        await asyncio.gather(*(replica.sleep() for replica in self.serving))

    async def check(self) -> None:
        if not self.serving:
            raise self._no_replica_error()

    def _no_replica_error(self) -> HintrlError:
        return HintrlError(f"no vLLM replica can serve: {self._replicas[0].fault}")

    async def _wake(self) -> None:
        async with self._wake_lock:
            for replica in self.serving:
                try:
                    await replica.wake()
                except HintrlError as error:
                    self._mark_unhealthy(replica, error)

    async def _require_weights(self, replica: Replica) -> None:
        if not await replica.has_weights(self._weights):
            raise ReplicaDownError(f"{replica.name} has lost its weights, and has probably restarted")

    async def _readmit(self, replica: Replica) -> None:
        """Returns a replica to service. One that still has the weights is not paused or woken, so its samples go on."""
        weights = self._weights  # the lock is not held, or a replica that hangs would hold up every update
        if replica in self._checked and await replica.has_weights(weights):
            with suppress(ReplicaRefusedError):
                if not (replica.asleep or replica.in_flight):
                    await replica.sample(ONE_TOKEN_REQUEST, weights)
                async with self._update_lock:
                    if self._weights is weights:
                        replica.fault = None
                        return
        await self._admit(replica)

    async def _admit(self, replica: Replica) -> None:
        """Loads the weights and checks the set-up anew, since the replica may be a new process."""
        self._checked.discard(replica)
        self.cache_scope = uuid.uuid4().hex  # a new process may have another precision or other flags
        await replica.fetch_model_info()
        async with self._update_lock:
            await check_weight_api(replica)
            await check_tokenizer(replica, self._base)
            await self._load_and_test(replica, self._weights)  # first, since a paused replica cannot sample
            await check_logprobs(replica, self._base)
            self._checked.add(replica)
            replica.fault = None

    async def _load_and_test(self, replica: Replica, weights: Weights) -> None:
        await self._loaders[replica].load(weights)
        await replica.sample(ONE_TOKEN_REQUEST, weights)

    async def _try_loading(self, replica: Replica, weights: Weights) -> HintrlError | None:
        try:
            await self._load_and_test(replica, weights)
        except (ReplicaDownError, ReplicaRefusedError) as error:
            self._mark_unhealthy(replica, error)
            return error
        except HTTPException as error:  # the service's own disk is full, and the replica is left paused
            self._mark_unhealthy(replica, failure := HintrlError(error.detail))
            return failure
        replica.fault = None
        return None

    def _mark_unhealthy(self, replica: Replica, error: HintrlError) -> None:
        if replica.fault is None or (isinstance(error, InputError) and replica.fault != str(error)):
            log.warning("a replica is out until it recovers: %s", error)
        replica.fault = str(error)
