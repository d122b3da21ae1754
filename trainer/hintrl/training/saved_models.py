"""Finds the model that a run has saved, for the commands that sample from it."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hintrl.runtime.progress import Progress
from hintrl.training.checkpoint_files import STATE_FOLDER, DamagedError, verify
from hintrl.training.run_folder import BASE_CHECKSUM, RunFolder, RunManifest
from hintrl_client import InputError
from hintrl_engine.model_source import ModelSource, model_of_run

log = logging.getLogger(__name__)


def find_model(name: str) -> tuple[ModelSource, Path | None]:
    """Returns the model that `name` stands for, and the manifest of the run that made it, if there is one.

    A run's folder stands for its adapter, which is exact in bfloat16, or else for its model.
    """
    named = RunFolder(name)
    folder = named.path
    if named.manifest.is_file():
        named.read_manifest()  # which names any damage
        model = model_of_run(name)
        folder = named.adapter if named.adapter.is_dir() else Path(model)
    if not folder.is_dir():
        return ModelSource(name), None
    if (folder / STATE_FOLDER).is_dir() and folder.name.startswith("step-"):
        try:
            verify(folder, Progress(), model_only=True)
        except DamagedError as error:
            raise InputError(f"the checkpoint {folder} is damaged: {error}") from error
    source, above = ModelSource(str(folder)), (RunFolder(str(parent)) for parent in folder.resolve().parents[:2])
    run = next((each for each in above if each.manifest.is_file()), None)
    if not run or not (manifest := run.read_manifest()):
        return source, None
    try:
        return _with_base(source, run, manifest), run.manifest
    except InputError as error:
        if not named.manifest.is_file():
            advice = "Give the run's folder, or set base_model_name_or_path in the adapter's adapter_config.json."
            raise InputError(f"{error}. {advice}") from error
        log.info("%s, so the merged %s is used", error, named.model)
        return ModelSource(str(named.model)), run.manifest


def _with_base(source: ModelSource, run: RunFolder, manifest: RunManifest) -> ModelSource:
    """Returns an adapter with the base that it was trained on, which may have moved with the run."""
    from hintrl_client.inference_wire import checksum
    from hintrl_engine.model_files import adapter_base, digests, weight_files

    if not (base := adapter_base(source)):
        return source
    for place in _possible_places(base.name, run, manifest):
        with suppress(InputError):  # there are no weights in that place
            found = checksum(digests(weight_files(replace(base, name=place))))
            if found == manifest.inputs.get(BASE_CHECKSUM, found):
                return source if place == base.name else replace(source, moved_base=place)
    raise InputError(f"the weights on which {source} was trained are no longer at {base}")


def _possible_places(base: str, run: RunFolder, manifest: RunManifest) -> Iterator[str]:
    yield base
    if Path(base).is_absolute():  # and not an id on the hub
        places = [model_of_run(manifest.settings.get("model", {}).get("name", base))]
        if manifest.folder:
            places.append(os.path.normpath(run.path / os.path.relpath(base, manifest.folder)))
        yield from (place for place in places if Path(place, "config.json").is_file())
