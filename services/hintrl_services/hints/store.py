"""The SQL store of hints. A hint is never changed or deleted: a different one becomes the next version."""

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
from hintrl_services.common.database import Database, sqlite_url
from hintrl_services.common.urls import parse_database_url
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
    """Hashes the problem and its answer, so that a hint written for a wrong gold is not served for the right one."""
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


def _to_row(item: HintItem, origin: Origin) -> dict[str, Any]:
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


def _to_hint(row: Mapping[str, Any]) -> StoredHint:
    created: datetime = row["created_at"]
    created = created.astimezone(UTC) if created.tzinfo else created.replace(tzinfo=UTC)
    return StoredHint.model_validate({**row, "created_at": created.isoformat(timespec="seconds")})


def _select_newest() -> sa.Select[Any]:
    later = hints.alias("later")
    return sa.select(hints).where(~sa.exists().where(later.c.key == hints.c.key, later.c.version > hints.c.version))


class HintStore:
    def __init__(self, url: str | None = None) -> None:
        """Without a URL the store is in the user's cache folder, where all their runs and commands share it."""
        self.database = Database(parse_database_url(url) if url else _default_url())
        self.database.migrate(MIGRATIONS, VERSION_TABLE)

    def _fetch(self, query: sa.Select[Any]) -> Sequence[sa.Row[Any]]:
        with self.database.transaction() as connection:
            return connection.execute(query).all()

    def check(self) -> None:
        self._fetch(sa.select(hints.c.id).limit(1))

    def newest(self, key: str) -> StoredHint | None:
        rows = self._fetch(_select_newest().where(hints.c.key == key))
        return _to_hint(rows[0]._asdict()) if rows else None

    def history(self, problem: str) -> list[StoredHint]:
        """Returns a problem's hints for every answer, oldest first."""
        query = sa.select(hints).where(hints.c.problem_id == problem).order_by(hints.c.id)
        return [_to_hint(row._asdict()) for row in self._fetch(query)]

    def newest_versions(self, keys: Sequence[str]) -> Sequence[sa.Row[Any]]:
        """Returns each key's newest row, without its long texts."""
        columns = hints.c.key, hints.c.problem_id, hints.c.version, hints.c.created_at
        return self._fetch(_select_newest().with_only_columns(*columns).where(hints.c.key.in_(keys)))

    def texts(self, versions: Mapping[str, int]) -> dict[str, str]:
        query = sa.select(hints.c.key, hints.c.version, hints.c.hint).where(hints.c.key.in_(versions))
        return {row.key: row.hint for row in self._fetch(query) if row.version == versions[row.key]}

    def page(self, after: int, *, all_versions: bool) -> HintPage:
        query = (sa.select(hints) if all_versions else _select_newest()).where(hints.c.id > after).order_by(hints.c.id)
        rows = self._fetch(query.limit(PAGE_SIZE))
        next_page = rows[-1].id if len(rows) == PAGE_SIZE else None
        return HintPage(hints=[_to_hint(row._asdict()) for row in rows], next=next_page)

    def rejection_reasons(self, key: str, origin: Origin) -> list[str]:
        """Returns why the hints from one teacher and template were rejected, oldest first."""
        query = sa.select(rejections.c.reason).filter_by(key=key, teacher=origin.teacher, template=origin.template)
        return [row.reason for row in self._fetch(query.order_by(rejections.c.id))]

    def add(self, items: Sequence[HintItem], origin: Origin, *, supersede: bool = True) -> list[StoredHint]:
        """Stores each hint as its problem's next version, unless it is the newest already. Returns the newest.

        Without `supersede`, a problem that has a hint keeps it.
        """
        rows = [_to_row(item, origin) for item in items]
        stored, new = [], []
        with self.database.transaction(exclusive=True) as connection:
            query = _select_newest().where(hints.c.key.in_([row["key"] for row in rows]))
            newest = {row["key"]: dict(row) for row in connection.execute(query).mappings()}
            for row in rows:
                current = newest.get(row["key"])
                if current is None or (supersede and current["hint"] != row["hint"]):
                    newest[row["key"]] = current = row | {"version": current["version"] + 1 if current else 1}
                    new.append(current)
                stored.append(_to_hint(current))
            if new:
                connection.execute(hints.insert(), new)
        return stored

    def reject(self, items: Sequence[tuple[HintItem, str]], origin: Origin) -> None:
        """Stores hints that failed the screen, each with its reason."""
        if items:
            rows = [_to_row(item, origin) | {"reason": reason} for item, reason in items]
            with self.database.transaction(exclusive=True) as connection:
                connection.execute(rejections.insert(), rows)

    def close(self) -> None:
        self.database.close()
