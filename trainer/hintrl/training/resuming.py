"""Checks that a resumed run has the same settings, data and model."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from hintrl.config.sections import flatten_settings
from hintrl.data.order import DataOrder
from hintrl.evaluation.eval_sets import EvalSet, question_key
from hintrl.records.problem import Problem
from hintrl.rewards.recorded import FUNCTIONS_KEY, SOURCE_OF
from hintrl.training.run_folder import RunFolder, RunManifest
from hintrl_client import InputError
from hintrl_client.grading import Grader

log = logging.getLogger(__name__)

# Changing one of these would make the remaining steps another experiment, or reorder the data.
_FIXED = (
    "method",
    "guidance.name",
    "objective.name",
    "ratio",
    "seed",
    "rollout.prompts",
    "eval.extraction",
    "reward.function",
    "prompt.",
    "lora.",
)
# These change what is sampled or learnt. That may be meant, as with a lower learning rate after a divergence.
_WARNED = (
    "objective.",
    "guidance.",
    "imitation.",
    "optimizer.",
    "reward.bonus",
    "model.precision",
    *(f"rollout.{name}" for name in ("group_size", "max_tokens", "temperature", "cut_off", "stop_tokens", "staleness")),
    "rollout.partial_rollouts",
)


def digest(values: Iterable[object]) -> str:
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(repr(value).encode())
    return hashed.hexdigest()[:16]


def data_inputs(problems: Sequence[Problem], eval_sets: Sequence[EvalSet]) -> dict[str, str]:
    """Returns hashes of the data's content, so that a file may move. The keys name them in messages."""
    tests = [
        (sorted(map(question_key, test.problems.values())), test.samples, test.temperature, test.max_tokens)
        + ((test.truncation.top_p, test.truncation.top_k) if test.truncation else ())
        for test in eval_sets
    ]
    return {
        "the number of training problems": str(len(problems)),
        "the training questions or their order": digest(problem.statement for problem in problems),
        "the training answers": digest((problem.answer, problem.kind) for problem in problems),
        "the training data's hints": digest((problem.hint, *problem.further_hints) for problem in problems),
        "the training data's solutions": digest(problem.solution for problem in problems),
        "the test sets or their [eval] settings": digest(tests),
    }


def column_inputs(
    problems: Sequence[Problem], eval_sets: Sequence[EvalSet], grader: Grader, *, others_read_them: bool
) -> dict[str, str]:
    """Returns hashes of the rows' `extra`, where the grader reads it, or else a bonus or the user's guidance may."""
    graded = [problem.extra for problem in problems if grader.reads_columns(problem)]
    tests = [
        (question_key(problem), problem.extra)
        for test in eval_sets
        for problem in test.problems.values()
        if grader.reads_columns(problem)
    ]
    hashes = {}
    if others_read_them or len(graded) == len(problems):
        hashes["the training data's other columns"] = digest(problem.extra for problem in problems)
    if 0 < len(graded) < len(problems):
        hashes["the training data's graded columns"] = digest(graded)
    if tests:
        hashes["the test sets' graded columns"] = digest(sorted(map(repr, tests)))
    return hashes


def with_titles(eval_sets: Sequence[EvalSet], earlier: Sequence[str]) -> list[EvalSet]:
    """Keeps the names under which the audit has the test sets. A file's follows its path, which may be spelt anew."""
    titles = earlier if len(earlier) == len(eval_sets) else [each.suite.title for each in eval_sets]
    return [replace(each, suite=replace(each.suite, title=name)) for each, name in zip(eval_sets, titles, strict=True)]


def _comparable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings by their dotted keys. Functions lose their folders, which may move."""
    flat = {"optimizer.schedule": "constant"} | dict(flatten_settings(settings))  # older runs have no such key
    function, bonuses = flat.get("reward.function"), flat.get("reward.bonus")
    return flat | {
        "reward.function": _without_folder(function),
        "reward.bonus": [
            {key: _without_folder(value) for key, value in bonus.items()} if isinstance(bonus, dict) else bonus
            for bonus in (bonuses if isinstance(bonuses, list) else ())
        ],
    }


def _without_folder(value: object) -> object:
    return PurePath(value).name if isinstance(value, str) else value


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    earlier = _comparable(before)
    return {
        key: f"{key} was {earlier[key]!r} and is {value!r}"
        for key, value in _comparable(now).items()
        if earlier.get(key, value) != value
    }


def changes_in_training(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Returns the changes that a resume would refuse or warn of."""
    return [change for key, change in _changes(before, now).items() if key.startswith((*_FIXED, *_WARNED))]


def check_settings(before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    changes = _changes(before, now)
    if refused := [change for key, change in changes.items() if key.startswith(_FIXED)]:
        raise InputError(f"cannot resume with other settings: {'; '.join(refused)}")
    for key, change in changes.items():
        if key.startswith(_WARNED):
            log.warning("%s, so the remaining steps are not trained as the earlier ones were", change)
        elif key in ("steps", "epochs") and now["optimizer"]["schedule"] != "constant":
            log.warning("%s, so the learning rate jumps to that of a schedule of the new length", change)
        else:
            log.info(change)


def extend_order(order: DataOrder, previous: RunManifest, folder: RunFolder) -> None:
    """Has the order go on where the earlier one stopped, which after a smaller last batch is not at a whole one."""
    taken, settings = max([previous.finished_steps or 0, *folder.saved_steps()]), previous.settings
    order.extend(previous.short_batches, taken=taken, steps=settings["steps"], epochs=settings["epochs"])


def check_inputs(before: Mapping[str, str], now: Mapping[str, str]) -> None:
    for name, value in now.items():
        if before.get(name, value) != value and not name.startswith(SOURCE_OF):  # of which a change has been warned
            width = None if name == FUNCTIONS_KEY else 16  # all the others are hashes
            change = f"{before[name][:width]}, now {value[:width]}"
            raise InputError(f"cannot resume, because of a change in {name} ({change})")
