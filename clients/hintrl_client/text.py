"""The rules for text that files, services and SQL share."""

import hashlib
import re
import unicodedata
from urllib.parse import urlsplit

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def problem_id(question: str) -> str:
    """A problem's id. The answer is no part of it, so that correcting a gold keeps the id."""
    canonical = " ".join(unicodedata.normalize("NFC", question).split())
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def storable(text: str) -> str:
    """Replace NUL, which PostgreSQL refuses, and lone surrogates, which UTF-8 refuses, with U+FFFD."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def without_secrets(url: str) -> str:
    """A URL that is fit for messages and the audit."""
    url = re.sub(r"(?i)\b(\w*(?:password|key|token))=[^&]*", r"\1=***", url)
    return re.sub(r"(://[^:/@]*):.*@", r"\1:***@", url)


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
