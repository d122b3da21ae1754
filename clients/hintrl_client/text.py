"""Ids, cleaning and redaction of text, shared by files, services and SQL."""

import hashlib
import re
import unicodedata
from urllib.parse import urlsplit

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


def without_secrets(url: str) -> str:
    """Redacts a URL's passwords, keys and tokens, for messages and the audit."""
    url = re.sub(r"(?i)\b(\w*(?:password|key|token))=[^&]*", r"\1=***", url)
    url = re.sub(r"^(https?://)[^:/@]+@", r"\1***@", url)  # a user name without a password is a token
    return re.sub(r"(://[^:/@]*):.*@", r"\1:***@", url)


def without_secret_flags(words: list[str]) -> list[str]:
    """Redacts the values of `--api-key K`, `--hf-token=T`, `HF_TOKEN=T` and their like in a command's words."""
    redacted, after_secret_flag = [], False
    for word in words:
        name, equals, _ = word.partition("=")
        secret = bool(re.search(r"(?i)[-_](key|token|password|secret)$", name))
        hidden = after_secret_flag and not word.startswith("--")
        redacted.append("***" if hidden else f"{name}=***" if secret and equals else without_secrets(word))
        after_secret_flag = hidden or (secret and word.startswith("-") and not equals)
    return redacted


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
