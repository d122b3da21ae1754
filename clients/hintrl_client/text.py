"""Ids and cleaning of text, shared by files, services and SQL."""

import hashlib
import re
import unicodedata
from urllib.parse import urlsplit

import httpx

from hintrl_client.redaction import without_secret_flags as without_secret_flags
from hintrl_client.redaction import without_secrets as without_secrets

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def problem_id(question: str) -> str:
    """Hashes the question. The answer is no part of the id, so that correcting a gold keeps it."""
    canonical = " ".join(unicodedata.normalize("NFC", question).split())
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def storable(text: str) -> str:
    """Replaces NUL, which PostgreSQL refuses, and lone surrogates, which UTF-8 refuses, with U+FFFD."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSTORABLE.sub("\ufffd", text)


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        httpx.URL(url)  # urlsplit passes over control characters
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, httpx.InvalidURL):
        return False
