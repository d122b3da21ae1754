"""Reads database and Redis URLs. A mistyped one is refused here: a driver's own error would quote its password."""

import re
from contextlib import suppress

import redis
import sqlalchemy as sa

from hintrl_client import InputError
from hintrl_client.redaction import MASK, is_well_formed, without_secrets

_ESCAPES = "In a password, write @ / ? # as %40 %2F %3F %23."


def parse_database_url(text: str) -> sa.URL:
    text = text.strip()
    with suppress(sa.exc.ArgumentError, ValueError):
        url = sa.make_url(text)
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:") and not url.host:
            return url
        # SQLAlchemy ends the password at its first @, and would take the rest for a host.
        split_rightly = is_well_formed(text) and not re.match(r"[^/]*//[^:/]*:[^@]*@[^=]*@", text)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg") and split_rightly:
            return url.set(drivername="postgresql+psycopg")
    raise InputError(
        f"{without_secrets(text)!r} is not a database URL. "
        f"Use sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME. {_ESCAPES}"
    )


def postgres_name(url: sa.URL) -> str:
    """Returns the URL for a message. A user without a password is left out: the colon may have been forgotten."""
    lone_user = url.username and url.password is None
    name = without_secrets(url.set(drivername="postgresql").render_as_string())
    return re.sub(r"//[^/]*@", f"//{MASK}@", name, count=1) if lone_user else name


def failure_cause(error: BaseException, url: sa.URL) -> str:
    """Returns the first line of a driver's error, without the user where `postgres_name` leaves that out."""
    cause = str(error).strip().partition("\n")[0]
    return cause.replace(f'"{url.username}"', f'"{MASK}"') if url.username and url.password is None else cause


def check_redis_url(text: str) -> str:
    """Returns the URL without the white space around it, or refuses it. It does not connect."""
    text = text.strip()
    # Python ends the host at the first / ? or #, and would take the start of such a password for a host or port.
    if is_well_formed(text) and not re.match(r"[^/]*//[^/?#]*[/?#](?:[^?]*@|[^=]*@)", text):
        with suppress(ValueError, TypeError, redis.RedisError):
            redis.ConnectionPool.from_url(text).make_connection()  # which refuses an unknown option
            return text
    raise InputError(
        f"HINTRL_REDIS_URL {without_secrets(text)!r} is not a Redis URL. Use redis://:PASSWORD@HOST:PORT/DB. {_ESCAPES}"
    )
