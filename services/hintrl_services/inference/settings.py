"""The inference service's environment variables."""

import shlex
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from hintrl_client.text import is_http_url
from hintrl_engine.model_source import ModelSource, model_of_run
from hintrl_services.common.settings import ServiceSettings


class InferenceSettings(ServiceSettings):
    model: str | None = None
    """The base model: its folder, a run's folder or a hub id. Unset, it is the one that the first vLLM server names."""
    model_revision: str = ""
    """A branch, tag or commit of a model on the hub."""
    trust_remote_code: bool = False
    """Whether to run the Python code that comes with the model."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The built-in engine's precision."""
    vllm_urls: str = Field(default="", repr=False)
    """The URLs of running vLLM servers, separated by commas. Without these or replicas, the built-in engine samples."""
    vllm_api_key: str | None = Field(default=None, repr=False)
    """The `--api-key` of those vLLM servers."""
    vllm_replicas: str = ""
    """Replicas to start, by their GPUs: `0 1` is two, `0,1` is one on two GPUs, and `cpu` is one on none."""
    vllm_command: str = Field(default="vllm serve", repr=False)
    """The command that starts a replica. The model and the flags that hintrl needs are added."""
    vllm_args: str = Field(default="", repr=False)
    """More flags for each replica."""
    vllm_logs: Path | None = None
    """The folder for the replicas' logs. Unset, it is the weights' folder."""
    vllm_start_seconds: float = Field(default=900, gt=0)
    """How long to wait for vLLM to come up."""
    weights_dir: Path | None = None
    """Where the service keeps weights. vLLM must see it at the same path. Unset, it is a temporary folder."""
    shared_dir: Path | None = None
    """The folder from which trainers' weights may be read. Unset, they must be uploaded."""
    lease_seconds: float = Field(default=60, gt=0)
    """How long after its last call a run keeps the sole right to send weights."""
    update_seconds: float = Field(default=600, gt=0)
    """How long a replica may take to load weights before it counts as down."""
    generate_seconds: float = Field(default=3600, gt=0)
    """How long a replica may take for one group."""
    vllm_silence_seconds: float = Field(default=60, gt=0)
    """How long a replica that is sampling may fail to answer /health before it counts as down."""

    @property
    def urls(self) -> list[str]:
        return self.vllm_urls.replace(",", " ").split()

    def source(self, served_by_vllm: str = "") -> ModelSource:
        name = model_of_run(self.model or served_by_vllm)
        return ModelSource(name, self.model_revision or None, self.trust_remote_code)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.urls and self.vllm_replicas:
            raise ValueError("give vLLM's URLs or replicas to start, not both")
        if not self.urls and not self.model:
            raise ValueError("the inference service needs --model (HINTRL_MODEL) or --vllm-url (HINTRL_VLLM_URLS)")
        if not all(map(is_http_url, self.urls)):
            raise ValueError("each of HINTRL_VLLM_URLS must be of the form http://HOST:PORT")
        try:
            shlex.split(self.vllm_args)
        except ValueError as error:
            raise ValueError(f"cannot read HINTRL_VLLM_ARGS: {error}") from None
        return self
