"""What the inference service does, apart from HTTP."""

import asyncio
import hashlib
import secrets
from dataclasses import replace

from prometheus_client import CollectorRegistry, Counter, Gauge
from starlette.exceptions import HTTPException

from hintrl_client.inference_wire import (
    CompactGeneration,
    GenerateRequest,
    ServedModel,
    WeightState,
    WeightUpdate,
)
from hintrl_engine.model_files import architecture, vocabulary_hash
from hintrl_engine.sampler import Sample, SampleRequest, sample_seeds
from hintrl_services.common.cache import Cache, parsed
from hintrl_services.common.errors import conflict, invalid
from hintrl_services.inference.backend import Backend
from hintrl_services.inference.base_model import BaseModel
from hintrl_services.inference.encoding import samples_of, to_compact
from hintrl_services.inference.lease import Lease
from hintrl_services.inference.turns import Turns
from hintrl_services.inference.weight_store import WeightStore


class InferenceService:
    def __init__(
        self,
        base: BaseModel,
        store: WeightStore,
        backend: Backend,
        cache: Cache,
        lease_seconds: float,
        registry: CollectorRegistry,
    ) -> None:
        self.base, self.store, self.backend = base, store, backend
        self._cache = cache
        self._weights = store.recall()
        # After a restart, the run whose weights these are gets time to show that it still lives.
        self.lease = Lease(lease_seconds, self._weights.run)
        self._turns = Turns()
        self._updating = asyncio.Lock()
        self.model = ServedModel(
            id=base.name,
            backend=backend.kind,
            context=backend.context,
            vocabulary=vocabulary_hash(base.tokenizer),
            architecture=architecture(base.config),
            base_checksum=base.checksum,
        )
        self._tokens = Counter("hintrl_generated_tokens", "Tokens given", ["path"], registry=registry)
        Gauge("hintrl_weight_version", "The version served", registry=registry).set_function(
            lambda: self._weights.version
        )

    def state(self) -> WeightState:
        now = self._weights
        return WeightState(
            run=now.run, version=now.version, checksum=now.checksum, adapter=now.adapter, lease=self.lease.holder
        )

    async def generate(self, request: GenerateRequest) -> list[list[Sample]]:
        """Returns each prompt's samples."""
        stop = self.base.stop if request.stop is None else frozenset(request.stop)
        self._check(request, stop)
        seed = secrets.randbits(62) if request.seed is None else request.seed
        cache = request.cache and (request.seed is not None or bool(request.seeds) or not request.temperature)
        groups = [
            SampleRequest(
                tuple(prompt),
                tuple(request.seeds or sample_seeds(request.n, seed, index)),
                request.temperature,
                request.max_tokens,
                stop,
                cache,
            )
            for index, prompt in enumerate(request.prompts)
        ]
        async with self._turns.shared():
            now = self._weights
            if request.weight_version not in (None, now.version) or request.checksum not in (None, now.checksum):
                raise conflict(
                    f"the weights are others than expected: version {now.version} of {now.run or 'the base model'}"
                )
            tasks = [asyncio.create_task(self._group(group)) for group in groups]
            try:
                return await asyncio.gather(*tasks)
            finally:  # nothing may go on sampling once the turn is over
                for task in tasks:
                    task.cancel()

    async def update(self, update: WeightUpdate) -> WeightState:
        """Sampling goes on while the files are checked, and stops only for the swap."""
        self.lease.take(update.run)
        async with self._updating:
            try:
                if self.store.identify(update) == self._weights.checksum:
                    weights = replace(self._weights, run=update.run, version=update.version)
                else:
                    weights = await asyncio.to_thread(self.store.assemble, update, self._weights)
                async with self._turns.alone():
                    self.lease.take(update.run)
                    if weights.checksum != self._weights.checksum:
                        await self.backend.load(weights)
                    self._weights = weights.shortest()
                self.store.record(self._weights)
            except HTTPException:
                self.store.clear_uploads()
                raise
            finally:
                await asyncio.to_thread(self.store.keep_only, self._weights)
            self.store.clear_uploads()  # after an outage they stay, for the caller's next try
        return self.state()

    async def sleep(self, run: str) -> None:
        self.lease.take(run)
        async with self._turns.alone():
            await self.backend.sleep()

    def _check(self, request: GenerateRequest, stop: frozenset[int]) -> None:
        context, size = self.backend.context, self.base.vocabulary_size
        if (largest := max([*stop, *map(max, request.prompts)], default=0)) >= size:
            raise invalid(f"the token {largest} is outside the model's vocabulary of {size}")
        if context and (longest := max(map(len, request.prompts), default=0)) + request.max_tokens > context:
            raise invalid(
                f"a prompt of {longest} tokens and max_tokens = {request.max_tokens} pass the context of {context}"
            )

    async def _group(self, request: SampleRequest) -> list[Sample]:
        seeds = request.seeds if request.temperature else len(request.seeds)
        asked = (
            self.backend.kind,
            request.prompt,
            seeds,
            request.temperature,
            request.max_tokens,
            sorted(request.stop),
        )
        key = f"hintrl:samples:{self._weights.checksum}:{hashlib.sha256(repr(asked).encode()).hexdigest()}"
        cached = parsed(CompactGeneration, (await self._cache.get([key]))[0]) if request.cache else None
        samples = samples_of(cached) if cached else await self.backend.sample(request)
        if request.cache and not cached:
            await self._cache.put({key: to_compact(samples).model_dump_json()})
        self._tokens.labels("cache" if cached else "model").inc(sum(len(sample.tokens) for sample in samples))
        # The same weights may come under another version, so the label is put on last.
        return [replace(sample, weight_version=self._weights.version) for sample in samples]
