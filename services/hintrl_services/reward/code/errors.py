"""The code grader's failures. None of them says anything about a program."""

from hintrl_client import InputError


class NoSandboxError(InputError):
    """Refuses a request with code in it: as a 422 over HTTP, which no client retries, or as a command's error."""


class SandboxLostError(Exception):
    """Something outside the sandbox killed or stalled a process in it."""


class BadTestsError(Exception):
    """No program could be judged by a row's tests."""
