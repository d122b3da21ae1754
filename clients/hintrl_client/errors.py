"""The expected failures. Each message names the cause and, where there is one, the fix."""


class HintrlError(Exception):
    """A failure that its message explains in full. Commands exit with 1."""


class InputError(HintrlError):
    """A config, file or argument is wrong. Commands exit with 2."""


class ServiceError(HintrlError):
    """A service could not be reached, or refused a request."""

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or None if no response came."""
        self.code = code
        """The service's error code, such as `busy`."""
        self.retry_after = retry_after
        """The seconds that the service asked its caller to wait."""
