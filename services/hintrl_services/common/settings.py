"""The environment variables that every service reads."""

import os
import re
from typing import Any, Self

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from hintrl_client import InputError
from hintrl_services.common.hosts import AllowedHosts


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HINTRL_",
        env_ignore_empty=True,
        frozen=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )

    api_key: str | None = Field(default=None, repr=False)
    """The key that callers must send as a bearer token."""
    allowed_hosts: str = ""
    """The hosts besides loopback that a request's Host and Origin may name while there is no key, separated by commas.
    `*.example.org` is a pattern, and `*` allows all."""
    redis_url: str | None = Field(default=None, repr=False)
    """The Redis server for the cache. Unset, the cache is in memory."""
    max_requests: int = Field(default=512, ge=1)
    """The most requests in progress. Beyond that the service answers 429."""

    @field_validator("api_key")
    @classmethod
    def _strip_key(cls, key: str | None) -> str | None:
        """A file can leave a line end after the key, and no header could carry that."""
        if key and (not key.strip() or re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", key.strip())):
            raise ValueError("no request could send this key: it is blank, or has a control character")
        return key and key.strip()

    @field_validator("allowed_hosts")
    @classmethod
    def _check_hosts(cls, listed: str) -> str:
        AllowedHosts(listed)
        return listed

    @classmethod
    def from_environment(cls, **overrides: Any) -> Self:
        """Reads the settings from the environment. Overrides that are not None take precedence."""
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            variable = f"HINTRL_{str(first['loc'][0]).upper()}: " if first["loc"] else ""
            raise InputError(variable + first["msg"].removeprefix("Value error, ")) from None
