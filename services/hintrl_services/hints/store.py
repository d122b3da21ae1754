"""Hints in SQL. A hint is never changed or deleted: a different one becomes the next version."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import platformdirs
import sqlalchemy as sa

from hintrl_client import HintItem, HintQuery, InputError, StoredHint, problem_id
from hintrl_client.wire import HintPage
from hintrl_services.common.database import Database, parse_url, sqlite_url
from hintrl_services.hints.tables import hints, rejections

MIGRATIONS = Path(__file__).with_name("migrations")
VERSION_TABLE = "hints_alembic_version"
PAGE_SIZE = 1000


@dataclass(frozen=True)
class Origin:
    name: str
    teacher: str | None = None
    template: str | None = None


def hint_key(query: HintQuery) -> str:
    """A hint belongs to a problem and an answer: one written for a wrong gold is not served for the right one."""
    answer = " ".join(query.answer.split())
    return hashlib.sha256(f"{problem_id(query.question)}:{answer}".encode()).hexdigest()[:32]


def _default_url() -> sa.URL:
    folder = platformdirs.user_cache_path("hintrl")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot keep hints in {folder}: {error.strerror}. Set HINTRL_DATABASE_URL or XDG_CACHE_HOME."
        raise InputError(message) from error
    return sqlite_url(folder / "hints.db")


def _row(item: HintItem, origin: Origin) -> dict[str, Any]:
    return {
        "key": hint_key(item),
        "problem_id": problem_id(item.question),
        "question": item.question,
        "answer": item.answer,
        "hint": item.hint,
        "origin": origin.name,
        "teacher": origin.teacher,
        "template": origin.template,
        "created_at": datetime.now(UTC),
    }


def _stored(row: Any) -> StoredHint:
    created: datetime = row["created_at"]
    created = created.astimezone(UTC) if created.tzinfo else created.replace(tzinfo=UTC)
    return StoredHint.model_validate({**row, "created_at": created.isoformat(timespec="seconds")})


def _newest() -> sa.Select[Any]:
    later = hints.alias("later")
    return sa.select(hints).where(~sa.exists().where(later.c.key == hints.c.key, later.c.version > hints.c.version))


class HintStore:
    def __init__(self, url: str | None = None) -> None:
        """Without a URL the store is in the user's cache folder, where all their runs and commands share it."""
        self.database = Database(parse_url(url) if url else _default_url())
        self.database.migrate(MIGRATIONS, VERSION_TABLE)

    def check(self) -> None:
        with self.database.transaction() as connection:
            connection.execute(sa.select(hints.c.id).limit(1))

    def newest(self, keys: Sequence[str]) -> dict[str, StoredHint]:
        with self.database.transaction() as connection:
            rows = connection.execute(_newest().where(hints.c.key.in_(keys))).mappings()
            return {row["key"]: _stored(row) for row in rows}

    def history(self, problem: str) -> list[StoredHint]:
        """A problem's hints for every answer, oldest first."""
        with self.database.transaction() as connection:
            query = sa.select(hints).where(hints.c.problem_id == problem).order_by(hints.c.id)
            return [_stored(row) for row in connection.execute(query).mappings()]

    def newest_stamps(self, keys: Sequence[str]) -> dict[str, tuple[str, int, str]]:
        """The problem's id, and the newest version's number and time, which tells it from another store's."""
        columns = hints.c.key, hints.c.problem_id, hints.c.version, hints.c.created_at
        with self.database.transaction() as connection:
            rows = connection.execute(_newest().with_only_columns(*columns).where(hints.c.key.in_(keys)))
            return {key: (problem, version, made.isoformat()) for key, problem, version, made in rows}

    def texts(self, versions: Mapping[str, int]) -> dict[str, str]:
        query = sa.select(hints.c.key, hints.c.version, hints.c.hint).where(hints.c.key.in_(versions))
        with self.database.transaction() as connection:
            return {key: hint for key, version, hint in connection.execute(query) if version == versions[key]}

    def page(self, after: int, *, all_versions: bool) -> HintPage:
        query = (sa.select(hints) if all_versions else _newest()).where(hints.c.id > after).order_by(hints.c.id)
        with self.database.transaction() as connection:
            rows = connection.execute(query.limit(PAGE_SIZE)).mappings().all()
        return HintPage(hints=list(map(_stored, rows)), next=rows[-1]["id"] if len(rows) == PAGE_SIZE else None)

    def rejection_reasons(self, key: str, origin: Origin) -> list[str]:
        """Of one teacher and template, oldest first."""
        query = sa.select(rejections.c.reason).filter_by(key=key, teacher=origin.teacher, template=origin.template)
        with self.database.transaction() as connection:
            return list(connection.execute(query.order_by(rejections.c.id)).scalars())

    def add(self, items: Sequence[HintItem], origin: Origin, *, supersede: bool = True) -> list[StoredHint]:
        """Store each hint as its problem's next version, unless it is the newest already. Returns the newest.

        Without `supersede`, a problem that has a hint keeps it.
        """
        rows = [_row(item, origin) for item in items]
        stored, new = [], []
        with self.database.transaction(exclusive=True) as connection:
            query = _newest().where(hints.c.key.in_([row["key"] for row in rows]))
            newest = {row["key"]: dict(row) for row in connection.execute(query).mappings()}
            for row in rows:
                current = newest.get(row["key"])
                if current is None or (supersede and current["hint"] != row["hint"]):
                    newest[row["key"]] = current = row | {"version": current["version"] + 1 if current else 1}
                    new.append(current)
                stored.append(_stored(current))
            if new:
                connection.execute(hints.insert(), new)
        return stored

    def reject(self, items: Sequence[tuple[HintItem, str]], origin: Origin) -> None:
        """Keep hints that failed the screen, each with its reason."""
        if items:
            rows = [_row(item, origin) | {"reason": reason} for item, reason in items]
            with self.database.transaction(exclusive=True) as connection:
                connection.execute(rejections.insert(), rows)

    def close(self) -> None:
        self.database.close()
