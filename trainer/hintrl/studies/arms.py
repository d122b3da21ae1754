"""Groups an audit's finished runs by a setting's value and by seed."""

import difflib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from more_itertools import map_reduce

from hintrl.config.methods import METHODS
from hintrl.config.sections import flatten_settings
from hintrl.reports.catalogue import StoredRun
from hintrl.studies.confounders import OF_ONE_RUN, ComparedRun, confounders
from hintrl_client import InputError

log = logging.getLogger(__name__)

Arm = dict[int, list[StoredRun]]
"""The runs with one value of the setting, by seed. A seed has several if another setting varies too."""
Warn = Callable[[str], None]


def runs_of(arms: Mapping[str, Arm]) -> list[StoredRun]:
    return [run for arm in arms.values() for own in arm.values() for run in own]


def _settings(run: StoredRun) -> dict[str, Any]:
    settings = dict(flatten_settings(run.config))
    for bonus in settings.pop("reward.bonus", None) or ():
        settings |= {f"reward.bonus.{bonus['name']}.{key}": bonus[key] for key in ("function", "weight")}
    return settings


def _text(value: object) -> str:
    return value if isinstance(value, str) else "unset" if value is None else json.dumps(value, ensure_ascii=False)


def is_value(wanted: str, text: str) -> bool:
    """Compares a value as it was typed with one as it is shown, so that `1e-5` is `1e-05`."""
    try:
        return wanted == text or float(wanted) == float(text)
    except ValueError:
        return False


def _check_key(key: str, settings: Sequence[dict[str, Any]]) -> None:
    if key not in (known := {name for each in settings for name in each}):
        raise InputError(
            f"no run has a setting {key[:100]}; did you mean {difflib.get_close_matches(key, known, 1, 0)[0]}?"
        )


def varied_keys(runs: Sequence[StoredRun]) -> list[str]:
    """Returns the settings that the runs could be grouped by, with `arm` and `method` first.

    Those that only follow the seed, such as a file with `{seed}` in its name, come last.
    """
    settings = list(map(_settings, runs))
    known = dict.fromkeys(["arm", "method", *(key for each in settings for key in each)])
    varied = [key for key in known if len({_text(each.get(key)) for each in settings}) > 1]
    seeds = map_reduce(settings, lambda each: each.get("seed")).values()

    def follows_seed(key: str) -> bool:
        return all(len({_text(each.get(key)) for each in own}) == 1 for own in seeds)

    return sorted((key for key in varied if key == "arm" or not key.startswith(OF_ONE_RUN)), key=follows_seed)


def group_runs(
    runs: Sequence[StoredRun], by: str, where: Sequence[str] = (), warn: Warn = log.warning
) -> dict[str, Arm]:
    """Returns the arms in the order in which they began. `by` has one key, or several with commas."""
    trained = sorted((run for run in runs if run.method in METHODS), key=lambda run: (run.started_at, run.id))
    if not trained:
        raise InputError("none of these runs has trained a model")
    settings, keys = {run.key: _settings(run) for run in trained}, [key.strip() for key in by.split(",")]
    conditions = [(key.strip(), value.strip()) for key, _, value in (each.partition("=") for each in where)]
    for key in (*keys, *(key for key, _ in conditions)):
        _check_key(key, list(settings.values()))
    chosen = [run for run in trained if all(is_value(v, _text(settings[run.key].get(k))) for k, v in conditions)]
    if unfinished := [run.name for run in chosen if run.status != "finished"]:
        warn(f"left out, as not finished ({len(unfinished)}): {', '.join(unfinished[:10])}")
    if not (finished := [run for run in chosen if run.status == "finished"]):
        raise InputError(f"no run {'with ' + ' and '.join(where) + ' ' if where else ''}has finished")
    by_value = map_reduce(finished, lambda run: ", ".join(_text(settings[run.key].get(key)) for key in keys))
    arms = {value: _by_seed(value, own, warn) for value, own in by_value.items()}
    if mixed := next((own for arm in arms.values() for own in arm.values() if len(own) > 1), None):
        other = _differing_key([settings[run.key] for run in mixed])
        advice = (
            f"--by {by},{other} tells them apart, and --where {other}=VALUE picks some" if other else "They are repeats"
        )
        warn(f"runs with the same {by} and seed are averaged, such as {mixed[0].name} and {mixed[1].name}. {advice}")
        return arms
    compared = [
        ComparedRun(value, seed, settings[run.key], run.inputs or {})
        for value, arm in arms.items()
        for seed, (run,) in arm.items()
    ]
    if others := confounders(compared, keys):
        warn(f"these runs also differ in {', '.join(others[:10])}, which may be the cause of a gain")
    return arms


def _by_seed(value: str, runs: Sequence[StoredRun], warn: Warn) -> Arm:
    """A seed that lacks some of its runs is left out, since its mean would be of other settings than the rest."""
    by_seed: Arm = map_reduce(runs, lambda run: run.config.get("seed", 0))
    counts = {seed: len(set(map(_experiment, own))) for seed, own in by_seed.items()}  # a repeat counts once
    whole = max(counts.values())
    for seed in (seed for seed, count in counts.items() if count < whole):
        warn(f"the seed {seed} of {value} is left out: it has {counts[seed]} runs, and others {whole}")
    return {seed: own for seed, own in sorted(by_seed.items()) if counts[seed] == whole}


def _experiment(run: StoredRun) -> str:
    return repr([item for item in _settings(run).items() if not item[0].startswith(OF_ONE_RUN)])


def _differing_key(settings: Sequence[dict[str, Any]]) -> str | None:
    keys = [key for key in settings[0] if len({repr(each.get(key)) for each in settings}) > 1]
    return "arm" if "arm" in keys else next((key for key in keys if not key.startswith(OF_ONE_RUN)), None)
