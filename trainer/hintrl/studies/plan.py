"""Turns a sweep's options into its runs, each with a folder and a checked config."""

import hashlib
import json
import logging
import math
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from hintrl.audit.query import AUDIT_FILE
from hintrl.config.loading import load_config
from hintrl.config.methods import method_defaults
from hintrl.config.sections import flatten_settings
from hintrl.config.settings import Config
from hintrl.config.unread import overridden_keys
from hintrl_client import InputError
from hintrl_services.common.database import sqlite_url

log = logging.getLogger(__name__)

MAX_RUNS = 1000

_OWN_KEYS = {"seed": "--seeds", "output": "--output", "name": "--arm", "arm": "--arm"}
_PLAIN = re.compile(r"[A-Za-z0-9][\w.+-]{0,39}", re.ASCII)
_VALUE = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'|.""", re.DOTALL)


@dataclass(frozen=True)
class Choice:
    """One value of a `--vary`, or one arm."""

    label: str
    overrides: tuple[str, ...]


@dataclass(frozen=True)
class PlannedRun:
    name: str
    overrides: list[str]
    config: Config
    needs_checks: bool
    """False if its model, data and method have all been checked in earlier runs."""
    has_sweeps_audit: bool


def parse_seeds(text: str) -> list[int]:
    """Reads `0,1,2` or `0-5`."""
    seeds: list[int] = []
    for part in filter(None, re.split(r"[,;\s]+", text)):
        if not (found := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)):
            raise InputError(f"--seeds {text[:100]}: {part[:20]!r} is no seed. Write 0,1,2 or 0-5")
        first, last = int(found[1]), int(found[2] or found[1])
        if not 0 <= last - first < MAX_RUNS:
            raise InputError(f"--seeds {part}: a range must rise, and have at most {MAX_RUNS} seeds")
        seeds += range(first, last + 1)
    _refuse_repeats("--seeds", list(map(str, seeds)))
    return seeds


def parse_variation(text: str) -> list[Choice]:
    """Reads `KEY=A,B`. A comma inside quotes, brackets or braces is part of its value."""
    key, equals, listed = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"--vary {text[:100]}: write KEY=A,B")
    values, depth = [""], 0
    for piece in _VALUE.findall(listed):
        depth += (piece in ("[", "{")) - (piece in ("]", "}"))
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    values = [value.strip() for value in values]
    if not all(values):
        raise InputError(f"--vary {key}: one of its values is empty. To leave the key unset in a run, use --arm")
    _refuse_repeats(f"--vary {key}", values)
    prefix = "" if key == "method" else f"{_slug(key.rpartition('.')[2])}-"
    return [Choice(prefix + _slug(value), (f"{key}={value}",)) for value in values]


def parse_arm(text: str) -> Choice:
    """Reads `NAME: KEY=VALUE KEY=VALUE`, with the shell's quoting."""
    name, _, settings = (part.strip() for part in text.partition(":"))
    try:
        overrides = shlex.split(settings)
    except ValueError as error:
        raise InputError(f"--arm {name[:40]}: {error}") from error
    if not _PLAIN.fullmatch(name) or not all("=" in override for override in overrides):
        example = "'retry-pooled: method=retry objective.baseline=pooled'"
        raise InputError(f"--arm {text[:100]!r}: write a short name, a colon, and settings, as in {example}")
    return Choice(name, (*overrides, f"arm={json.dumps(name)}"))


def plan(
    file: Path, folder: Path, common: Sequence[str], axes: Sequence[Sequence[Choice]], seeds: Sequence[int]
) -> list[PlannedRun]:
    """Returns a run for each seed and each combination of the axes' choices, a seed at a time."""
    if (count := math.prod(map(len, axes)) * max(1, len(seeds))) > MAX_RUNS:
        raise InputError(f"that is {count:,} runs, and the limit is {MAX_RUNS:,}")
    _check_keys(common, axes)
    runs = []
    for number, seed in enumerate(seeds or [None]):
        for place, choices in enumerate(product(*axes)):
            own = [override for choice in choices for override in choice.overrides]
            checks = number == 0 or any("{seed}" in override for override in (own if place else [*common, *own]))
            runs.append(_run(file, folder, [choice.label for choice in choices], [*common, *own], seed, checks))
    _refuse_repeats("the sweep's list of folders", [run.name.lower() for run in runs])
    _warn_of_overridden_methods([run.config for run in runs])
    if not any((run.config.data.eval or run.config.data.holdout) and run.config.eval.every != 0 for run in runs):
        log.warning("no run will be evaluated, so only training metrics can be compared: see data.eval, eval.every")
    return runs


def _warn_of_overridden_methods(configs: Sequence[Config]) -> None:
    """A setting in the file wins over a method's default, so two methods may be trained as one."""
    defaults = [method_defaults(method) for method in {config.method for config in configs}]
    settings = [dict(flatten_settings(config.public())) for config in configs]
    for key in sorted({key for own in defaults for key in own}):
        section, _, name = key.rpartition(".")
        unset = type(getattr(configs[0], section) if section else configs[0]).model_fields[name].default
        if len({repr(own.get(key, unset)) for own in defaults}) > 1 and len({repr(own[key]) for own in settings}) == 1:
            log.warning("the methods differ in %s, but it is set to %r for all of them", key, settings[0][key])


def _run(file: Path, folder: Path, labels: list[str], given: list[str], seed: int | None, checks: bool) -> PlannedRun:
    try:
        if seed is None:
            seed = load_config(file, [*(override.replace("{seed}", "0") for override in given), "output=unused"]).seed
        name = "_".join([*labels, f"seed-{seed}"])
        place = {"seed": seed, "name": name, "output": str(folder / name)}
        overrides = [override.replace("{seed}", str(seed)) for override in given]
        overrides += [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in place.items()]
        if has_sweeps_audit := not load_config(file, overrides).audit.url:
            overrides.append(f"audit.url={sqlite_url(folder.absolute() / AUDIT_FILE)}")
        return PlannedRun(name, overrides, load_config(file, overrides), checks, has_sweeps_audit)
    except InputError as error:
        raise InputError(f"{'_'.join(labels) or 'the run'}: {error}") from None


def _check_keys(common: Sequence[str], axes: Sequence[Sequence[Choice]]) -> None:
    """Refuses a key that the sweep sets itself, or that two of its axes set, where one would silently win."""
    varied = [{key for choice in axis for key in overridden_keys(choice.overrides)} for axis in axes]
    _refuse_repeats("--vary and --arm", [key for keys in varied for key in keys])
    own = (override for axis in axes for choice in axis for override in choice.overrides)
    for key in overridden_keys([*common, *(override for override in own if not override.startswith('arm="'))]):
        if key in _OWN_KEYS:
            raise InputError(f"the sweep sets each run's {key} itself: use {_OWN_KEYS[key]}")


def _refuse_repeats(where: str, values: Sequence[str]) -> None:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise InputError(f"{repeated[0][:100]} occurs twice in {where}")


def _slug(value: str) -> str:
    """Returns the value if it can be a folder's name, or else its end with a hash that tells it from others."""
    if _PLAIN.fullmatch(value):
        return value
    words = re.sub(r"[^A-Za-z0-9.]+", "-", value)[-30:].strip("-.")
    return f"{words}-{hashlib.sha256(value.encode(errors='replace')).hexdigest()[:6]}".lstrip("-")
