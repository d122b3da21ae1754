"""The code grader's failures. None of them says anything about a program."""

from hintrl_client import HintrlError
from hintrl_services.common.errors import ErrorWithCode


class NoSandboxError(ErrorWithCode, HintrlError):
    """Refuses a request with code in it: as a 422 over HTTP, which no client retries, or as a command's error."""

    def __init__(self, reason: str) -> None:
        super().__init__("no_sandbox", f"cannot run code: {reason}")

    def __str__(self) -> str:
        return self.detail


class SandboxLostError(Exception):
    """Something outside the sandbox killed or stalled a process in it."""


class BadTestsError(Exception):
    """No program could be judged by a row's tests."""
