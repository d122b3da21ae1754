"""The hint service's environment variables."""

from typing import Self

from pydantic import Field, model_validator

from hintrl_services.hints.teacher import HttpTeacher
from hintrl_services.reward.settings import GraderSettings

_THINKING_MAX_TOKENS = 16_384


class HintSettings(GraderSettings):
    database_url: str | None = Field(default=None, repr=False)
    """The hint store's database. Unset, it is an SQLite file in the user's cache folder."""
    teacher_url: str | None = Field(default=None, repr=False)
    """An OpenAI-compatible server, with or without `/v1`. Unset, no hints are generated."""
    teacher_model: str | None = None
    """The teacher's model, as its server names it."""
    teacher_api_key: str | None = Field(default=None, repr=False)
    """The teacher's key. HINTRL_API_KEY is never sent to it."""
    teacher_template: str | None = None
    """Replaces the request to the teacher. It may hold `{question}`, `{answer}`, `{solution}` and `{attempt}`."""
    teacher_attempts: int = Field(default=3, ge=1)
    """After this many rejected hints for a problem, the same teacher and template are not tried on it again."""
    teacher_concurrency: int = Field(default=8, ge=1)
    """The most requests to the teacher at one time."""
    teacher_max_tokens: int = Field(default=2048, ge=1)
    """The most tokens in a reply, thinking included. Unless it is set, a model whose hidden thinking has used them
    all is asked again with 16,384."""
    teacher_temperature: float = Field(default=0.7, ge=0)
    """The teacher's sampling temperature."""
    teacher_timeout: float = Field(default=120, gt=0)
    """Seconds to wait for the whole of one reply."""
    teacher_retry_for: float = Field(default=180, ge=0)
    """Seconds for which a failing teacher is tried again."""

    @model_validator(mode="after")
    def _check_teacher(self) -> Self:
        if self.teacher_url and not self.teacher_model:
            raise ValueError("a teacher's URL needs its model too: set HINTRL_TEACHER_MODEL")
        if self.teacher_template and "{question}" not in self.teacher_template:
            raise ValueError("HINTRL_TEACHER_TEMPLATE must contain {question}")
        return self

    @property
    def thinking_max_tokens(self) -> int:
        """The limit for the next attempt after a reply in which hidden thinking has used every token."""
        return self.teacher_max_tokens if "teacher_max_tokens" in self.model_fields_set else _THINKING_MAX_TOKENS

    def http_teacher(self) -> HttpTeacher | None:
        if not self.teacher_url or not self.teacher_model:
            return None
        return HttpTeacher(
            self.teacher_url,
            self.teacher_model,
            api_key=self.teacher_api_key,
            timeout=self.teacher_timeout,
            retry_for=self.teacher_retry_for,
        )
