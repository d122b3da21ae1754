"""Makes a process that a test has started hang."""

from contextlib import contextmanager, suppress

import psutil


@contextmanager
def frozen(pid):
    """Stops the process with SIGSTOP, and then its descendants."""
    stopped = [psutil.Process(pid)]
    stopped[0].suspend()
    try:
        stopped += stopped[0].children(recursive=True)
        for process in stopped:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in stopped:
            with suppress(psutil.NoSuchProcess):
                process.resume()
