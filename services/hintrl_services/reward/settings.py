"""The reward service's environment variables."""

from pydantic import Field, field_validator

from hintrl_services.common.settings import usable_cores
from hintrl_services.reward.code.settings import CodeSettings
from hintrl_services.reward.named import parse_graders


class GraderSettings(CodeSettings):
    reward_deadline: float = Field(default=3.0, gt=0, le=600)
    """Seconds of processor time for one answer."""
    reward_memory_mb: int = Field(default=1024, ge=16)
    """The megabytes that a worker may allocate."""
    reward_workers: int = Field(default_factory=lambda: min(8, usable_cores()), ge=1)
    """Worker processes: by default one a core, up to 8. As many again are started for slow answers."""
    max_queue: int = Field(default=8192, ge=1)
    """The most answers waiting for a worker, or hints for the teacher. Beyond that the service answers 429."""
    graders: str = ""
    """Graders of your own, as `NAME=FILE.py:FUNCTION`, separated by commas. `--grader` replaces them."""
    grader_workers: int = Field(default_factory=lambda: min(8, usable_cores()), ge=1)
    """Worker processes for each of those graders. Raise it for one that mostly waits."""
    grader_timeout: float = Field(default=60.0, gt=0)
    """Seconds for one call of such a grader. After that its worker is replaced, and the status is `error`."""

    @field_validator("graders")
    @classmethod
    def _check_graders(cls, listed: str) -> str:
        parse_graders(listed)
        return listed
