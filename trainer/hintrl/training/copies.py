"""Tells a copy of a run's folder from one that was moved, so that it does not overwrite the original's audit."""

import logging
import uuid
from contextlib import suppress
from dataclasses import replace

from hintrl.audit import tables
from hintrl.audit.copies import AuditPosition, audit_position, copy_run, last_start
from hintrl.training.run_folder import RunFolder, RunManifest
from hintrl_client import InputError
from hintrl_services.common.database import Database

log = logging.getLogger(__name__)


def claim_run(folder: RunFolder, previous: RunManifest, database: Database, step: int) -> RunManifest:
    """Returns the manifest for a new start after `step`. That of a copy has the key of a new run in the audit."""
    database.migrate(tables.MIGRATIONS, tables.VERSION_TABLE)
    if (position := audit_position(database, previous.key)) is None:
        return replace(previous, position=(0, 0))
    known, key = AuditPosition(*previous.position or position), previous.key
    is_shared = database.name != str(folder.audit.absolute())
    ahead = position > known if previous.position else _has_gone_on(database, previous, position)
    if is_shared and (reason := _sign_of_a_copy(folder, previous, ahead=ahead)):
        position, key = AuditPosition(min(known.start, position.start), step), uuid.uuid4().hex
        copy_run(database, previous.key, key, position)
        log.warning(
            "%s. This folder goes on as a run of its own, %s, with a copy of the first %d steps' rows.",
            reason,
            key[:8],
            step,
        )
    return replace(previous, key=key, position=(position.start + 1, position.step))


def _has_gone_on(database: Database, previous: RunManifest, position: AuditPosition) -> bool:
    """Whether another folder has continued the run, for a manifest that was written without a position."""
    settings, finished = last_start(database, previous.key)
    if previous.finished_steps is not None:
        return settings != previous.settings or position.step > previous.finished_steps
    return settings != previous.settings or finished


def _sign_of_a_copy(folder: RunFolder, previous: RunManifest, *, ahead: bool) -> str | None:
    original = RunFolder(previous.folder or str(previous.settings.get("output")))
    with suppress(InputError, OSError):
        manifest = original.read_manifest()
        if manifest and manifest.key == previous.key and not original.path.samefile(folder.path):
            return f"{folder.path} is a copy of {original.path}"
    return f"another copy of {folder.path} has taken this run further in the audit" if ahead else None
