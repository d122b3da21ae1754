"""Writes to a terminal without passing on the escape sequences in data or model output."""

import logging
import re
import sys

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Escapes control characters, except tab and newline."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        # sys.stderr is looked up each time, because a live display swaps it for a stream that prints above the bars.
        print(label + printable(self.format(record)), file=sys.stderr, flush=True)


def log_to_stderr() -> None:
    for package in ("hintrl", "hintrl_services", "hintrl_client"):
        logger = logging.getLogger(package)
        logger.handlers, logger.propagate = [_StderrHandler()], False
        logger.setLevel(logging.INFO)
