"""The code grader's environment variables."""

from typing import Literal

from pydantic import Field

from hintrl_services.common.settings import ServiceSettings, usable_cores


class CodeSettings(ServiceSettings):
    sandbox: Literal["bubblewrap", "off"] = "off"
    """What `code` answers run in. With `off` they are refused. For the services that hintrl starts itself, the default
    is `bubblewrap`."""
    code_seconds: float = Field(default=10.0, gt=0, le=600)
    """Seconds of processor time or sleep for a program and its tests, or for each test of input and output."""
    code_memory_mb: int = Field(default=1024, ge=128)
    """The megabytes of address space for a program, and as many for its tests."""
    code_output_mb: int = Field(default=16, ge=1, le=1024)
    """The megabytes that a program may print, and as many for its files in /tmp, which are in memory."""
    code_workers: int = Field(default_factory=lambda: min(8, usable_cores()), ge=1)
    """Programs that run at once: by default one a core, up to 8. As many again run slow programs."""
    code_max_queue: int = Field(default=8192, ge=1)
    """The most programs waiting to run. Beyond that the service answers 429."""
