"""Ids and cleaning of text, shared by files, services and SQL."""

import hashlib
import re
import unicodedata
from urllib.parse import urlsplit

import httpx

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# Normalising a run of combining marks takes quadratic time, so one that no language has is taken in pieces.
_NORMALISED_AT_ONCE = re.compile(r"(?:[\w\s\x00-\x7f]++|[^\w\s\x00-\x7f]{1,200}+(?![^\w\s\x00-\x7f]))++|.{200}")
# A list of all of a text's words would take 25 times its memory.
_SPLIT_AT_ONCE = re.compile(r"\S.{0,65536}\S*", re.DOTALL)


def problem_id(question: str) -> str:
    """Hashes the question. The answer is no part of the id, so that correcting a gold keeps it."""
    pieces = [question] if question.isascii() else _NORMALISED_AT_ONCE.findall(question)
    normalised = "".join(unicodedata.normalize("NFC", piece) for piece in pieces)
    canonical = " ".join(" ".join(part.split()) for part in _SPLIT_AT_ONCE.findall(normalised))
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
