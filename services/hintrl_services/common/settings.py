"""The environment variables that every service reads."""

import os
from typing import Any, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from hintrl_client import InputError


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ServiceSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HINTRL_", env_ignore_empty=True, frozen=True, use_attribute_docstrings=True
    )

    api_key: str | None = None
    """The key that callers must send as a bearer token."""
    redis_url: str | None = None
    """The Redis server for the cache. Unset, the cache is in memory."""
    max_requests: int = Field(default=512, ge=1)
    """The most requests in progress. Beyond that the service answers 429."""

    @classmethod
    def from_environment(cls, **overrides: Any) -> Self:
        """Reads the settings from the environment. Overrides that are not None take precedence."""
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            variable = f"HINTRL_{str(first['loc'][0]).upper()}: " if first["loc"] else ""
            raise InputError(variable + first["msg"].removeprefix("Value error, ")) from error
