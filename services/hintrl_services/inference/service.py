"""The inference service's logic, apart from HTTP."""

import asyncio
import hashlib
import secrets
from dataclasses import replace

from aiorwlock import RWLock
from prometheus_client import CollectorRegistry, Counter, Gauge
from starlette.exceptions import HTTPException

from hintrl_client.concurrently import concurrently
from hintrl_client.inference_wire import CompactGeneration, GenerateRequest, ServedModel, WeightState, WeightUpdate
from hintrl_engine.model_files import architecture, vocabulary_hash
from hintrl_engine.sampler import Draft, Sample, SampleRequest, Truncation, sample_seeds
from hintrl_services.common.cache import Cache, parse_cached
from hintrl_services.common.errors import conflict, invalid
from hintrl_services.inference.backend import Backend
from hintrl_services.inference.encoding import to_compact, to_samples
from hintrl_services.inference.lease import Lease
from hintrl_services.inference.partial import PartialSampler
from hintrl_services.inference.weight_store import WeightStore


class InferenceService:
    def __init__(
        self, store: WeightStore, backend: Backend, cache: Cache, lease_seconds: float, registry: CollectorRegistry
    ) -> None:
        self.base, self.store, self.backend = store.base, store, backend
        self._cache = cache
        self._weights = store.load_current()
        # After a restart, the run whose weights these are gets time to show that it still lives.
        self.lease = Lease(lease_seconds, self._weights.run)
        self._weights_lock = RWLock(fast=True)
        """Sampling reads, and an update writes: it waits for the samples in progress, and later ones wait for it."""
        self._partial = PartialSampler(backend)
        """It takes the requests that follow a run. They hold no lock, and an update interrupts them."""
        self._updating = asyncio.Lock()
        self.model = ServedModel(
            id=self.base.name,
            backend=backend.kind,
            context=backend.max_model_len,
            vocabulary=vocabulary_hash(self.base.tokenizer),
            architecture=architecture(self.base.config),
            base_checksum=self.base.checksum,
            precision=backend.precision,
        )
        base_files = (self.base.checksum, self.base.config.to_json_string(), sorted(self.base.code.items()))
        self._base_files = hashlib.sha256(repr(base_files).encode()).digest()
        self._token_counter = Counter("hintrl_generated_tokens", "Tokens given", ["path"], registry=registry)
        version = Gauge("hintrl_weight_version", "The version served", registry=registry)
        version.set_function(lambda: self._weights.version)

    def state(self) -> WeightState:
        now = self._weights
        return WeightState(
            run=now.run, version=now.version, checksum=now.checksum, adapter=now.adapter, lease=self.lease.holder
        )

    async def generate(self, request: GenerateRequest, drafts: tuple[Draft, ...] = ()) -> list[list[Sample]]:
        """Returns each prompt's samples. With one prompt, `drafts` get its tokens as they are drawn."""
        stop = self.base.stop if request.stop is None else frozenset(request.stop)
        self._check_request(request, stop)
        seed = secrets.randbits(62) if request.seed is None else request.seed
        cache = request.cache and (request.seed is not None or bool(request.seeds) or not request.temperature)
        groups, truncation = [], Truncation(request.top_p, request.top_k)
        for index, prompt in enumerate(request.prompts):
            seeds = tuple(request.seeds or sample_seeds(request.n, seed, index))
            group = SampleRequest(tuple(prompt), seeds, request.temperature, request.max_tokens, stop, cache)
            groups.append(replace(group, truncation=truncation, drafts=drafts))
        if request.follow_run:
            return await concurrently(self._sample_partially(group, request) for group in groups)
        async with self._weights_lock.reader:
            self._check_weights(request)
            return await concurrently(map(self._sample_group, groups))

    async def update(self, update: WeightUpdate) -> WeightState:
        """Serves new weights. Sampling goes on while their files are checked, and stops only for the swap."""
        self.lease.take(update.run)
        async with self._updating:
            try:
                if self.store.checksum_of(update) == self._weights.checksum:
                    weights = replace(self._weights, run=update.run, version=update.version)
                else:
                    weights = await asyncio.to_thread(self.store.assemble, update, self._weights)
                async with self._weights_lock.writer:
                    self.lease.renew(update.run)
                    if weights.checksum == self._weights.checksum:
                        self._weights = weights.flattened_if_written()
                    else:
                        async with self._partial.paused():
                            await self.backend.load(weights)
                            self._weights = weights.flattened_if_written()
                self.store.save_current(self._weights)
            except HTTPException:
                self.store.clear_uploads()
                raise
            finally:
                await asyncio.to_thread(self.store.prune, self._weights)
            self.store.clear_uploads()  # after an outage they stay, for the caller's next try
        return self.state()

    async def sleep(self, run: str, *, release: bool = False) -> None:
        """Frees the sampler's GPU. With `release`, the run also gives up its lease."""
        self.lease.take(run)
        async with self._weights_lock.writer:
            if self._partial.is_sampling:
                raise conflict("the service cannot sleep while it draws samples with follow_run")
            await self.backend.sleep()
        if release:
            self.lease.release(run)

    def _check_weights(self, request: GenerateRequest) -> int:
        """Returns the version being served, and raises unless the request accepts it."""
        now, version = self._weights, request.weight_version
        if request.follow_run:
            accepted = now.run == request.follow_run and now.version >= (version or 0)
        else:
            accepted = version in (None, now.version) and request.checksum in (None, now.checksum)
        if not accepted:
            owner = now.run or "the base model"
            raise conflict(f"the weights are others than expected: version {now.version} of {owner}")
        return now.version

    def _check_request(self, request: GenerateRequest, stop: frozenset[int]) -> None:
        context, size = self.backend.max_model_len, self.base.vocabulary_size
        if (largest := max([*stop, *map(max, request.prompts)], default=0)) >= size:
            raise invalid(f"the token {largest} is outside the model's vocabulary of {size}")
        if context and (longest := max(map(len, request.prompts), default=0)) + request.max_tokens > context:
            raise invalid(
                f"a prompt of {longest} tokens and max_tokens = {request.max_tokens} pass the context of {context}"
            )

    async def _sample_partially(self, group: SampleRequest, request: GenerateRequest) -> list[Sample]:
        samples = await self._partial.sample(group, lambda: self._check_weights(request))
        self._token_counter.labels("model").inc(sum(len(sample.tokens) for sample in samples))
        return samples

    async def _sample_group(self, request: SampleRequest) -> list[Sample]:
        seeds = request.seeds if request.temperature else len(request.seeds)
        stop = sorted(request.stop)
        setup = (self.backend.cache_scope, self._base_files)
        asked = (setup, request.prompt, seeds, request.temperature, request.truncation, request.max_tokens, stop)
        key = f"hintrl:samples:{self._weights.checksum}:{hashlib.sha256(repr(asked).encode()).hexdigest()}"
        cached = parse_cached(CompactGeneration, (await self._cache.get([key]))[0]) if request.cache else None
        samples = to_samples(cached) if cached else await self.backend.sample(request)
        if request.cache and not cached:
            await self._cache.put({key: to_compact(samples).model_dump_json()})
        self._token_counter.labels("cache" if cached else "model").inc(sum(len(sample.tokens) for sample in samples))
        # The same weights may come under another version, so the label is put on last.
        return [replace(sample, weight_version=self._weights.version) for sample in samples]
