"""Several vLLM replicas as one back end. A replica gets traffic only while it holds the current weights."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from starlette.exceptions import HTTPException

from hintrl_client import HintrlError, InputError
from hintrl_client.inference_wire import BROKEN_WEIGHTS
from hintrl_engine.sampler import ONE_TOKEN, Sample, SampleRequest
from hintrl_services.common.errors import NamedRefusal, invalid
from hintrl_services.inference.base_model import BaseModel
from hintrl_services.inference.vllm.loader import WeightLoader
from hintrl_services.inference.vllm.proofs import prove_control, prove_logprobs
from hintrl_services.inference.vllm.replica import COMPLETIONS, Replica, ReplicaDownError, ReplicaRefusedError
from hintrl_services.inference.weight_store import WeightStore
from hintrl_services.inference.weights import Weights

log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0


class Fleet:
    kind: Literal["vllm", "builtin"] = "vllm"

    def __init__(self, replicas: Sequence[Replica], base: BaseModel, store: WeightStore, update_seconds: float) -> None:
        """The replicas have been met."""
        self._replicas = replicas
        self._base = base
        self._weights = store.original
        self._loaders = {each: WeightLoader(each, store.original, store.scratch, update_seconds) for each in replicas}
        self._proven: set[Replica] = set()
        self._changing = asyncio.Lock()
        """Held through an update, and while a replica that was out is given the weights."""
        self._waking = asyncio.Lock()
        self.context: int | None = min(replica.model["max_model_len"] for replica in replicas)

    @property
    def serving(self) -> list[Replica]:
        return [replica for replica in self._replicas if replica.fault is None]

    async def start(self, weights: Weights) -> None:
        """Raises unless every replica is fit."""
        self._weights = weights
        for replica in self._replicas:
            await self._admit(replica)

    async def watch(self) -> None:
        """Bring back the replicas that are out, for as long as the service runs."""

        async def tend(replica: Replica) -> None:
            while True:
                await asyncio.sleep(_WATCH_SECONDS)
                try:
                    if replica.fault is not None:
                        await self._readmit(replica)
                        log.info("%s is back, with version %d", replica.name, self._weights.version)
                    elif not await replica.has(self._weights):
                        async with self._changing:  # it may have answered in the middle of an update
                            await self._confirm(replica)
                except HintrlError as error:
                    self._take_out(replica, error)
                except Exception as error:  # such as a reply of another shape; nobody else would bring a replica back
                    if replica.fault != (fault := f"{replica.name} could not be checked: {error!r}"):
                        log.exception(fault)
                    replica.fault = fault

        await asyncio.gather(*map(tend, self._replicas))

    async def load(self, weights: Weights) -> None:
        async with self._changing:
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
            raise NamedRefusal(BROKEN_WEIGHTS, f"{refusal}. The earlier weights still serve.")
        needs = "--enable-lora, a large enough --max-lora-rank and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
        advice = f"An adapter needs {needs}." if weights.adapter else f"Can it read {weights.folder}?"
        raise invalid(f"{refusal}. The earlier weights still serve. {advice}")

    async def sample(self, request: SampleRequest) -> list[Sample]:
        """All of a group goes to one replica, whose prefix cache then holds its prompt."""
        await self._wake()
        for _ in self._replicas:
            await self.check()
            replica = min(self.serving, key=lambda replica: replica.busy)
            replica.busy += len(request.seeds)
            try:
                await self._confirm(replica)
                return await replica.sample(request, self._weights)
            except (ReplicaDownError, ReplicaRefusedError) as error:
                if isinstance(error, ReplicaRefusedError) and error.status == 400:
                    raise invalid(str(error)) from error
                self._take_out(replica, error)
            finally:
                replica.busy -= len(request.seeds)
        raise self._none_left()

    async def sleep(self) -> None:
        await asyncio.gather(*(replica.sleep() for replica in self.serving))

    async def check(self) -> None:
        if not self.serving:
            raise self._none_left()

    def _none_left(self) -> HintrlError:
        return HintrlError(f"no vLLM replica can serve: {self._replicas[0].fault}")

    async def _wake(self) -> None:
        async with self._waking:
            for replica in self.serving:
                try:
                    await replica.wake()
                except HintrlError as error:
                    self._take_out(replica, error)

    async def _confirm(self, replica: Replica) -> None:
        if not await replica.has(self._weights):
            raise ReplicaDownError(f"{replica.name} has lost its weights, and has probably restarted")

    async def _readmit(self, replica: Replica) -> None:
        """One that still has the weights is neither paused nor woken, so that its samples in progress go on."""
        weights = self._weights  # the lock is not held, or a replica that hangs would hold up every update
        if replica in self._proven and await replica.has(weights):
            with suppress(ReplicaRefusedError):
                if not (replica.asleep or replica.busy):
                    await replica.sample(ONE_TOKEN, weights)
                async with self._changing:
                    if self._weights is weights:
                        replica.fault = None
                        return
        await self._admit(replica)

    async def _admit(self, replica: Replica) -> None:
        """It may be a new process, so its set-up is proved anew."""
        self._proven.discard(replica)
        await replica.meet()
        async with self._changing:
            await prove_control(replica, self._base)
            await self._give(replica, self._weights)  # first, since a paused replica cannot sample
            await prove_logprobs(replica, self._base)
            self._proven.add(replica)
            replica.fault = None

    async def _give(self, replica: Replica, weights: Weights) -> None:
        await self._loaders[replica].load(weights)
        await replica.sample(ONE_TOKEN, weights)

    async def _try_loading(self, replica: Replica, weights: Weights) -> HintrlError | None:
        try:
            await self._give(replica, weights)
        except (ReplicaDownError, ReplicaRefusedError) as error:
            self._take_out(replica, error)
            return error
        except HTTPException as error:  # the service's own disk is full, and the replica is left paused
            self._take_out(replica, failure := HintrlError(error.detail))
            return failure
        replica.fault = None
        return None

    def _take_out(self, replica: Replica, error: HintrlError) -> None:
        if replica.fault is None or (isinstance(error, InputError) and replica.fault != str(error)):
            log.warning("a replica is out until it recovers: %s", error)
        replica.fault = str(error)
