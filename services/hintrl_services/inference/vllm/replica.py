"""A client of one vLLM server.

Its weight label is set to the checksum of what it has loaded, and comes back with every sample. A server that has
restarted, or that someone else has reloaded, gives itself away by that label. The label also carries the number of
the process's last patch, which vLLM does not tell and which must outlive a restart of this service.
"""

import asyncio
from collections.abc import Callable
from typing import Any

import httpx
import numpy as np
from more_itertools import consecutive_groups
from msgspec import DecodeError

from hintrl_client import HintrlError
from hintrl_client.redaction import clean_key, quote_reply, without_secrets
from hintrl_client.watchdog import Watchdog
from hintrl_engine.sampler import Sample, SampleRequest
from hintrl_services.inference.settings import InferenceSettings
from hintrl_services.inference.vllm.completions import Choice, StreamedChoices, parse_choices
from hintrl_services.inference.weights import Weights

COMPLETIONS = "/v1/completions"
ADAPTER_PREFIX = "hintrl:adapter:"

_TIMEOUT_SECONDS = 30
_MINUS_INFINITY = -9999  # as vLLM writes it
_PAUSED = 503
_SEPARATOR = "#"
_FULL_PREFIX = "hintrl:full:"
# vLLM fills what a request omits from the model's generation_config.json.
_WHOLE_SOFTMAX = {
    "top_p": 1.0,
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}

_OnData = Callable[[bytes], None] | None


class ReplicaDownError(HintrlError):
    """The replica did not answer, or no longer has the right weights."""


class ReplicaRefusedError(HintrlError):
    def __init__(self, message: str, path: str, status: int) -> None:
        super().__init__(message)
        self.path, self.status = path, status


class Replica:
    def __init__(self, url: str, settings: InferenceSettings) -> None:
        self.name = f"vLLM at {without_secrets(url)}"
        self._settings = settings
        key = clean_key(settings.vllm_api_key or "", "HINTRL_VLLM_API_KEY")
        self._watchdog = Watchdog(self.name, self._answers_at_all, settings.vllm_silence_seconds)
        self._http = httpx.AsyncClient(
            base_url=url.rstrip("/").removesuffix("/v1"),
            headers={"authorization": f"Bearer {key}"} if key else {},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=2),
            trust_env=False,
        )
        self.model: dict[str, Any] = {}
        """The base model's entry in the server's /v1/models."""
        self.fault: str | None = "it has not been reached yet"
        """Why the replica gets no traffic, or None if it is healthy."""
        self.in_flight = 0
        self.asleep = False
        self.interrupted = False
        """Whether it has been told to give up its samples, so that a short one is no fault."""

    async def call(self, path: str, body: dict[str, Any] | None = None, seconds: float = _TIMEOUT_SECONDS) -> Any:
        """Sends a POST, or a GET if there is no body. Returns the reply's JSON, if it has any."""
        reply = await self._request(path, body, seconds)
        return reply.json() if "json" in reply.headers.get("content-type", "") and reply.content else None

    async def _request(
        self, path: str, body: dict[str, Any] | None, seconds: float, on_data: _OnData = None
    ) -> httpx.Response:
        """With `on_data`, a successful reply's body goes there as it arrives, and is not kept."""
        method, timeout = "GET" if body is None else "POST", httpx.Timeout(seconds, connect=5)
        try:
            async with self._http.stream(method, path, json=body, timeout=timeout) as reply:
                if on_data and not reply.is_error:
                    async for data in reply.aiter_bytes():
                        on_data(data)
                else:
                    await reply.aread()
        except httpx.RequestError as error:
            timed_out = isinstance(error, httpx.TimeoutException)
            cause = "it did not answer in time" if timed_out else quote_reply(str(error), error.request)
            raise ReplicaDownError(f"cannot reach {self.name}: {cause or 'the connection broke'}") from error
        reply.stream = httpx.ByteStream(b"")  # a reference cycle would keep megabytes until a full garbage collection
        if reply.status_code == 500:  # uvicorn is about to close the connection, and the next request would be lost
            await reply.extensions["network_stream"].aclose()
        if reply.is_error:
            message = (
                f"{self.name} answered {reply.status_code} to {path}: {quote_reply(reply.text, reply.request, 300)}"
            )
            raise ReplicaRefusedError(message, path, reply.status_code)
        return reply

    async def fetch_model_info(self) -> list[str]:
        """Fills in `model`, and returns the names of the adapters that the server holds."""
        models = (await self.call("/v1/models"))["data"]
        self.model = next(model for model in models if not model.get("parent"))
        return [model["id"] for model in models if model.get("parent")]

    async def get_label(self) -> tuple[str, int]:
        """Returns the label of its weights, and the number of its last patch."""
        try:
            reply = await self.call("/weight_info")
        except ReplicaDownError:  # one dropped connection is no outage
            reply = await self.call("/weight_info")
        label, _, number = str(reply["weight_version"]).partition(_SEPARATOR)
        return label, int(number) if number.isdecimal() else 0

    async def set_label(self, label: str, number: int) -> None:
        await self.call("/update_weight_version", {"new_version": f"{label}{_SEPARATOR}{number}"})

    async def has_weights(self, weights: Weights) -> bool:
        return (await self.get_label())[0] == weight_label(weights)

    async def sleep(self) -> None:
        if not self.asleep:
            self.asleep = True
            await self.call("/sleep?level=1", {}, self._settings.update_seconds)

    async def wake(self) -> None:
        if self.asleep:
            await self.call("/wake_up", {}, self._settings.update_seconds)
            self.asleep = False

    async def interrupt(self) -> None:
        """Has vLLM answer each request with the tokens that it has, and refuse new ones until it is resumed."""
        self.interrupted = True
        async with self._watchdog.watch(self._hung):  # or a frozen replica would keep all the others paused
            await self.call("/pause?mode=abort", {}, self._settings.update_seconds)

    async def complete(
        self, fields: dict[str, Any], weights: Weights | None = None, on_data: _OnData = None
    ) -> httpx.Response:
        model = weight_label(weights) if weights and weights.adapter else self.model["id"]
        body = _WHOLE_SOFTMAX | {"model": model, "return_token_ids": True, "return_weight_versions": True} | fields
        async with self._watchdog.watch(self._hung):
            reply = await self._request(COMPLETIONS, body, self._settings.generate_seconds, on_data)
        self._watchdog.heard()
        return reply

    def _answers_at_all(self) -> bool:
        try:
            httpx.get(
                f"{self._http.base_url}".rstrip("/") + "/health", timeout=self._watchdog.deadline, trust_env=False
            )
        except httpx.HTTPError:
            return False
        return True

    def _hung(self) -> ReplicaDownError:
        return ReplicaDownError(f"{self.name} hangs: it has not answered for {self._watchdog.deadline:.0f} s")

    async def sample(self, request: SampleRequest, weights: Weights) -> list[Sample]:
        if not request.temperature:  # greedy requests may not have n > 1, and their samples would all be the same
            return await self._sample_run(request, weights, seed=0, n=1) * len(request.seeds)
        # vLLM gives sample i the seed + i, so consecutive seeds can share a request.
        runs = map(list, consecutive_groups(request.seeds))
        parts = await asyncio.gather(*(self._sample_run(request, weights, run[0], len(run)) for run in runs))
        return [sample for part in parts for sample in part]

    async def _sample_run(self, request: SampleRequest, weights: Weights, seed: int, n: int) -> list[Sample]:
        fields = {"prompt": request.prompt, "temperature": request.temperature, "max_tokens": request.max_tokens}
        fields |= {"seed": seed, "n": n, "logprobs": 0, "stop_token_ids": sorted(request.stop), "ignore_eos": True}
        fields |= {"top_p": request.truncation.top_p, "top_k": request.truncation.top_k}
        try:
            if request.drafts:  # their seeds are consecutive, so this is the request's only run
                streamed = StreamedChoices(request.drafts[:n])
                await self.complete(fields | {"stream": True}, weights, streamed.add)
                choices = streamed.choices
            else:
                choices = parse_choices((await self.complete(fields, weights)).content)
        except ReplicaRefusedError as error:
            if self.interrupted and error.status == _PAUSED:
                return [Sample([], [], "length", weights.version)] * n
            raise
        except DecodeError as error:
            raise ReplicaDownError(f"{self.name} sent an unreadable reply: {error}") from error
        return [self._to_sample(choice, request, weights) for choice in choices]

    def _to_sample(self, choice: Choice, request: SampleRequest, weights: Weights) -> Sample:
        tokens = choice.token_ids or []
        labels = {span.version.partition(_SEPARATOR)[0] for span in choice.weight_versions or ()}
        if tokens and labels != {weight_label(weights)}:
            raise ReplicaDownError(f"{self.name} sampled with other weights than it was given")
        stopped = bool(tokens) and tokens[-1] in request.stop
        if not stopped and len(tokens) < request.max_tokens and not self.interrupted:
            raise ReplicaDownError(f"{self.name} gave up on a sample ({choice.finish_reason})")
        logprobs = np.array(choice.logprobs.token_logprobs if choice.logprobs else [], np.float32)  # null becomes NaN
        if len(logprobs) != len(tokens) or not ((logprobs > _MINUS_INFINITY) & (logprobs < np.inf)).all():
            raise ReplicaRefusedError(f"{self.name} gave log-probs that are not finite", COMPLETIONS, 500)
        return Sample(tokens, logprobs, "stop" if stopped else "length", weights.version)

    async def aclose(self) -> None:
        await self._http.aclose()


def weight_label(weights: Weights) -> str:
    return (ADAPTER_PREFIX if weights.adapter else _FULL_PREFIX) + weights.checksum
