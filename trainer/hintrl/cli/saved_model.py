"""Reads the arguments with which `eval` and `sample` name a model and say how to sample it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hintrl.config import unread
from hintrl.config.loading import load_sampling_config, read_settings
from hintrl.config.settings import SamplingConfig
from hintrl.training.saved_models import find_model
from hintrl_client import InputError
from hintrl_engine.model_source import ModelSource

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedModel:
    source: ModelSource
    manifest: Path | None
    """The run.json of the run that made it."""
    config: SamplingConfig


def open_saved_model(name: str, file: Path | None, overrides: Sequence[str], flags: Mapping[str, object]) -> SavedModel:
    """Takes the settings from `file`, or else from the model's run. `flags` are settings of [eval], or None."""
    given = {f"eval.{flag}": value for flag, value in flags.items() if value is not None}
    saved = _load(name, file, [*overrides, *(f"{key}={value}" for key, value in given.items())])
    for key in unread.overridden_keys(overrides):
        if key == "model.name":
            raise InputError("the model is the argument MODEL: leave out --set model.name")
        if key in given:
            raise InputError(f"give --set {key} or --{key.removeprefix('eval.').replace('_', '-')}, not both")
    if saved.manifest and not file:
        log.info("the prompt and the length limit are those of %s", saved.manifest)
    unread.warn_of_changed(saved.config, unread.in_sampling(saved.config))
    return saved


def open_baseline(name: str, file: Path | None, overrides: Sequence[str]) -> SavedModel:
    """Returns a second model. It has a revision only if `file` names it with one."""
    keys = unread.overridden_keys(overrides)
    return _load(name, file, [each for each, key in zip(overrides, keys, strict=True) if key != "model.revision"])


def _load(name: str, file: Path | None, overrides: Sequence[str]) -> SavedModel:
    source, manifest = find_model(name)
    config = load_sampling_config(file or manifest, source.name, overrides)
    source = replace(source, revision=config.model.revision, trust_remote_code=config.model.trust_remote_code)
    if manifest and read_settings(manifest).get("model", {}).get("trust_remote_code") and not source.trust_remote_code:
        log.warning("%s was trained with its own code, which runs only with --set model.trust_remote_code=true", name)
    return SavedModel(source, manifest, config)
