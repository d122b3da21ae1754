"""Keeps keys and passwords out of messages, logs and stored settings."""

import base64
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import quote

import httpx

from hintrl_client.errors import InputError

MASK = "***"

_HOST = r"(?:\[[\w:.%]+\]|[\w.%,-]*)(?::\d{0,5})?"
_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.:-]{0,30}://)"
    r"(?:(?P<user>[\w.%+@-]*)(?::(?P<password>.*))?@)?"
    rf"(?P<place>{_HOST}(?:/[\w./%~+-]*)?)"
    r"(?:\?(?P<query>\w[\w-]*=[^&]*(?:&[^&]*)*))?",
    re.DOTALL,
)
_PLAIN_OPTIONS = frozenset(
    "host hostaddr port dbname user sslmode sslcert sslrootcert connect_timeout application_name channel_binding "
    "target_session_attrs db protocol ssl_cert_reqs ssl_ca_certs api-version".split()
)
_OWN_PARAMETERS = frozenset({"after", "all_versions", "run", "teacher_silence"})
"""The query parameters of hintrl's own routes, none of which is a secret."""
_SECRET_FLAG = re.compile(r"(?i)[-_](key|token|password|secret)$")
_PIECE = 8
"""A server may quote only part of a key. So many of its characters in a row give it away."""


def is_well_formed(url: str) -> bool:
    """Whether each part of the URL stands in its place, so that none but the password can hold the password."""
    return _URL.fullmatch(url) is not None


def without_secrets(url: str) -> str:
    """Returns the parts of a URL that are known to be no secret. Of a mistyped one, that may be only the scheme."""
    if url.startswith("sqlite:///") or re.fullmatch(r"[\w./~-]*(:\d{1,5}(/[\w./-]*)?)?", url):
        return url
    if (parts := _URL.fullmatch(url)) is None:
        scheme = re.match(r"[A-Za-z+]{1,30}(:?//|:/)", url)
        return (scheme[0] if scheme else "") + MASK
    if parts["password"] is not None:
        user = f"{parts['user']}:{MASK}@"
    elif parts["user"]:  # without a password, the name is itself a token, except for PostgreSQL
        user = f"{parts['user'] if url.startswith('postgres') and '@' not in parts['user'] else MASK}@"
    else:
        user = ""
    query = "?" + "&".join(map(_option_without_secret, parts["query"].split("&"))) if parts["query"] else ""
    return parts["scheme"] + user + parts["place"] + query


def _option_without_secret(option: str) -> str:
    name, equals, value = option.partition("=")
    if name in _PLAIN_OPTIONS and re.fullmatch(r"[\w./%,-]*", value):
        return option
    return f"{name}={MASK}" if equals and re.fullmatch(r"[\w-]+", name) else MASK


def without_secret_flags(words: list[str]) -> list[str]:
    """Redacts the values of `--api-key K`, `--hf-token=T`, `HF_TOKEN=T` and their like in a command's words."""
    redacted, after_secret_flag = [], False
    for word in words:
        name, equals, value = re.split(r"([=\s]|$)", word, maxsplit=1)
        secret = bool(_SECRET_FLAG.search(name))
        hidden = after_secret_flag and not word.startswith("--")
        redacted.append(MASK if hidden else name + equals + MASK if secret and equals else without_passwords(word))
        after_secret_flag = hidden or (secret and word.startswith("-") and not value)
    return redacted


def without_passwords(text: str) -> str:
    """Redacts what looks like a password in free text, such as an error that quotes a misplaced argument."""
    text = re.sub(r"""(?i)((?:password|key|token|secret)(?:=|["']: ?)["']?)(?!value\b)[^\s&"']+""", rf"\1{MASK}", text)
    return re.sub(r"\S+", lambda word: _without_user_password(word[0]), text)


def _without_user_password(word: str) -> str:
    """Masks what stands between the first colon that ends no scheme and the last `@`."""
    before, _, after = word.rpartition("@")
    colon = re.search(r":(?!/)", before)
    return f"{before[: colon.end()]}{MASK}@{after}" if colon else word


def clean_key(key: str, source: str) -> str:
    """Returns a key without the space or line end that a file left around it. `source` names it in an error."""
    cleaned = key.strip()
    if key and not cleaned:
        raise InputError(f"{source} holds nothing but white space")
    if fault := re.search(r"[^ -~]", cleaned):
        kind = "a control character" if fault[0].isascii() else "not ASCII"
        raise InputError(f"{source} cannot be sent in a header: its character {fault.start() + 1} is {kind}")
    return cleaned


def hide(text: str, secrets: Iterable[str]) -> str:
    """Masks each word of `text` that quotes a secret: whole or in part, and plain or escaped."""
    spellings = {each for s in secrets if s for each in (s, json.dumps(s)[1:-1], quote(s, "", errors="replace"))}
    pieces = {each[start : start + _PIECE] for each in spellings for start in range(len(each) - _PIECE + 1)}
    covered = [False] * len(text)
    for start in range(len(text)):
        if text[start : start + _PIECE] in pieces:
            covered[start : start + _PIECE] = [True] * _PIECE
    text = "".join("\0" if hidden else character for character, hidden in zip(text, covered, strict=True))
    for short in (each for each in spellings if len(each) < _PIECE):
        text = re.sub(rf"(?<!\w){re.escape(short)}(?!\w)", "\0", text)
    return re.sub(r"[\w*\0-]+", lambda word: MASK if "\0" in word[0] else word[0], text)


def quote_reply(text: str, request: httpx.Request, length: int = 500) -> str:
    """Returns the start of a server's words on one line, without the credentials of the request that they answer."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    plain = _PLAIN_OPTIONS | _OWN_PARAMETERS
    secrets = [credentials, *(value for name, value in request.url.params.multi_items() if name not in plain)]
    if scheme == "Basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(credentials).decode().partition(":")
            secrets.append(password or user)
    return " ".join(hide(text[: 10 * length], secrets).split())[:length]
