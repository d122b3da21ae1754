"""The JSON bodies of the inference service's routes."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from hintrl_client.wire import MAX_BATCH_ITEMS, JsonBody, RequestBody, StorableText

FILE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,100}\.safetensors$"
DIGEST = "^[0-9a-f]{64}$"
MAX_TOKENS = 2**31 - 1
MAX_FILES = 1000

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
Prompt = Annotated[list[TokenId], Field(min_length=1, fail_fast=True)]
Seed = Annotated[int, Field(ge=0, lt=2**63 - MAX_BATCH_ITEMS)]
RunName = Annotated[StorableText, Field(min_length=1, max_length=200, examples=["my-run"])]
Sha256 = Annotated[str, Field(pattern=DIGEST)]
FinishReason = Literal["stop", "length"]
VersionStarts = tuple[tuple[int, int], ...]
"""Pairs of a weight version and the index of the first token that it drew."""

BROKEN_WEIGHTS = "broken_weights"
"""The error code for weights that load, and then give no usable distribution."""

NEEDS_WHOLE_WEIGHTS = "needs_whole_weights"
"""The error code for a patch that does not follow the weights being served."""

COMPACT = "application/vnd.hintrl.compact+json"
"""The media type with which a caller of /v1/generate asks for CompactSamples."""


def checksum(digests: Mapping[str, str]) -> str:
    """Returns the checksum of a set of weights, from the SHA-256 of each of its files."""
    return hashlib.sha256(" ".join(sorted(digests.values())).encode()).hexdigest()


def patched_checksum(patch_of: str, digest: str) -> str:
    """Returns the checksum of patched weights, from the checksum before the patch and the SHA-256 of its file."""
    return hashlib.sha256(f"{patch_of}+{digest}".encode()).hexdigest()


class GenerateRequest(RequestBody):
    """A request for samples, which come from the softmax at `temperature`, with no penalty."""

    prompts: list[Prompt] = Field(fail_fast=True, examples=[[[1, 2683, 359]]])
    n: int = Field(default=1, ge=1, le=MAX_BATCH_ITEMS)
    """The number of samples for each prompt."""
    seed: Seed | None = None
    """Makes the samples repeatable. Those of different seeds, even neighbouring ones, are independent."""
    seeds: Annotated[list[Seed], Field(fail_fast=True)] | None = Field(default=None, min_length=1, examples=[None])
    """One seed for each sample, in place of `n` and `seed`."""
    temperature: float = Field(default=1.0, ge=0, le=2)
    """0 takes the likeliest token, and reports log-probs at temperature 1."""
    top_p: float = Field(default=1.0, gt=0, le=1, exclude_if=lambda value: value == 1)
    """Keeps the fewest likeliest tokens with this much probability. Log-probs are then relative to those."""
    top_k: int = Field(default=0, ge=0, le=MAX_TOKENS, exclude_if=lambda value: value == 0)
    """Keeps this many likeliest tokens, before `top_p`. 0 is all."""
    max_tokens: int = Field(default=256, ge=1, le=MAX_TOKENS)
    stop: Annotated[list[TokenId], Field(fail_fast=True)] | None = Field(default=None, max_length=256, examples=[None])
    """Tokens that end a sample. Unset, they are the model's own."""
    weight_version: int | None = Field(default=None, examples=[None])
    """The version that the caller expects. Under any other the answer is 409."""
    checksum: str | None = Field(default=None, examples=[None])
    """The checksum that the caller expects, likewise. It also tells one run's weights from another's."""
    cache: bool = False
    """Whether greedy or seeded samples are read from the cache and written to it."""
    follow_run: RunName | None = Field(default=None, examples=[None], exclude_if=lambda value: value is None)
    """Lets this run's weight updates interrupt the samples, which then go on under the new weights. `weight_version` is
    then the oldest that the caller accepts. Under another run's weights the answer is 409."""

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if len(self.prompts) * len(self.seeds or range(self.n)) > MAX_BATCH_ITEMS:
            raise ValueError(f"a request may ask for at most {MAX_BATCH_ITEMS} samples")
        if 0 < self.temperature < 0.01:
            raise ValueError("temperature must be 0 or at least 0.01, since vLLM would raise it to that in silence")
        if self.follow_run and (self.cache or self.checksum):
            raise ValueError("follow_run lets the weights change, so it goes with neither cache nor checksum")
        return self


class GeneratedSample(JsonBody):
    token_ids: list[int]
    """The sampled ids, with the stop token if one ended the sample."""
    logprobs: list[float]
    finish_reason: FinishReason
    weight_version: int
    """The version that drew the first token."""
    later_versions: VersionStarts = Field(default=(), exclude_if=lambda value: not value)
    """Under `follow_run`, each version that took over, with the index of its first token."""


class Generation(JsonBody):
    samples: list[GeneratedSample]


class CompactSample(JsonBody):
    """A GeneratedSample whose arrays are little-endian bytes, which JSON carries as URL-safe base64."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    token_ids: bytes
    """An array of int32."""
    logprobs: bytes
    """An array of float32."""
    finish_reason: FinishReason
    weight_version: int
    later_versions: VersionStarts = Field(default=(), exclude_if=lambda value: not value)

    @model_validator(mode="after")
    def _whole_arrays(self) -> Self:
        if len(self.token_ids) % 4 or len(self.token_ids) != len(self.logprobs):
            raise ValueError("token_ids and logprobs must each have four bytes for every token")
        return self


class CompactGeneration(JsonBody):
    samples: list[CompactSample]


class CompactResults(JsonBody):
    results: list[CompactGeneration | Generation]
    """A service from before the compact form ignores the request for it, and answers with lists."""


class Adapter(RequestBody):
    """The settings of a LoRA adapter that its tensors do not show."""

    alpha: float = Field(gt=0, lt=1e6)
    base_checksum: str | None = None
    """The checksum of the weights that it was trained on. A service with other weights refuses it."""


class WeightUpdate(RequestBody):
    run: RunName
    """The run that sends the weights. It takes the lease, unless another run holds it."""
    version: int = Field(ge=0, lt=2**53)
    files: dict[Annotated[str, Field(pattern=FILE_NAME)], Sha256] = Field(max_length=MAX_FILES)
    """The SHA-256 of each safetensors file. With none, the service goes back to its base model."""
    folder: StorableText | None = Field(default=None, max_length=1000, examples=[None])
    """Where the files are, relative to the service's shared folder. Unset, they have been uploaded."""
    adapter: Adapter | None = None
    """Set if the files are a LoRA adapter in peft's format."""
    # It is left out when unset: a service from before patches refuses the key, and takes whole weights without it.
    patch_of: Sha256 | None = Field(default=None, examples=[None], exclude_if=lambda value: value is None)
    """Set if the one file is a patch: the checksum of the weights that it applies to."""

    @field_validator("files", mode="before")
    @classmethod
    def _count_files_first(cls, files: Any) -> Any:
        """pydantic would first make an error of every faulty entry."""
        if isinstance(files, dict) and len(files) > MAX_FILES:
            raise ValueError(f"an update may have at most {MAX_FILES} files")
        return files

    @model_validator(mode="after")
    def _a_patch_is_one_file(self) -> Self:
        if self.patch_of and (len(self.files) != 1 or self.adapter):
            raise ValueError("a patch is one file, and no adapter")
        return self


class WeightState(JsonBody):
    run: str | None
    """The run that sent the weights, or null for the base model."""
    version: int
    checksum: str
    adapter: bool
    lease: str | None = None
    """The run that alone may send weights now."""


class LeaseRequest(RequestBody):
    run: RunName
    release: bool = False


class Lease(JsonBody):
    seconds: float
    """The lease expires after this long without another call by its run."""


class ServedModel(JsonBody):
    id: str
    object: Literal["model"] = "model"
    backend: Literal["vllm", "builtin"]
    context: int | None
    """The most tokens in a prompt and its response."""
    vocabulary: str
    """A hash of the tokenizer's vocabulary."""
    architecture: dict[str, Any]
    """The settings of its config.json under which all weights are run."""
    base_checksum: str
    precision: str | None = None
    """The built-in engine's precision and kind of device, such as `bfloat16 on cuda`."""


class ServedModels(JsonBody):
    object: Literal["list"] = "list"
    data: list[ServedModel]


class Done(JsonBody):
    done: bool = True
