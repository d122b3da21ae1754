"""What a run records of its graders, in run.json and in the audit. Reading it loads nothing."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hintrl.config.loading import read_settings
from hintrl.records.bonus import Bonus
from hintrl.records.problem import Problem
from hintrl_client.grading import FunctionGrader, Grader
from hintrl_client.wire import BUILT_IN_KINDS

log = logging.getLogger(__name__)

# These are keys of a run's inputs, so rewording one would leave it unchecked in earlier runs.
FUNCTIONS_KEY = "the Python functions"
SOURCE_OF = "the source of "
FUNCTION_SOURCE = f"{SOURCE_OF}the reward function"


def bonus_source(name: str) -> str:
    return f"{SOURCE_OF}the bonus {name}"


def grader_source(kind: str) -> str:
    return f"{SOURCE_OF}the grader {kind}"


async def source_hashes(grader: Grader, bonuses: Sequence[Bonus], problems: Iterable[Problem]) -> dict[str, str]:
    """Returns the hash of each of the user's functions, and of each named grader that these problems need."""
    hashes = {bonus_source(bonus.name): await bonus.grader.version("") for bonus in bonuses}
    if isinstance(grader, FunctionGrader):
        hashes[FUNCTION_SOURCE] = await grader.version("")
    else:
        for kind in sorted({problem.kind for problem in problems}.difference(BUILT_IN_KINDS)):
            hashes[grader_source(kind)] = await grader.version(kind)
    return {key: value for key, value in hashes.items() if value}


def source_history(inputs: Mapping[str, str], key: str) -> list[str]:
    """Returns the hashes that a function has had in the run's starts, the newest last."""
    return str(inputs.get(key, "")).split()


def with_source_history(before: Mapping[str, str], hashes: Mapping[str, str]) -> dict[str, str]:
    """Adds a resume's hashes to the earlier ones. A change only warns, since a mended function must resume."""
    recorded = {}
    for key, now in hashes.items():
        earlier = source_history(before, key)
        if earlier and earlier[-1] != now:
            consequence = "so the remaining steps may not be rewarded as the earlier ones were"
            log.warning("%s has changed (%s, now %s), %s", key, earlier[-1], now, consequence)
        recorded[key] = " ".join(earlier if earlier[-1:] == [now] else [*earlier, now])
    return recorded


@dataclass(frozen=True)
class RecordedReward:
    function: str | None
    """The run's `reward.function`."""
    from_python: bool
    """Whether it was given to `train(reward=...)`, which leaves nothing to load it by."""
    source: str | None

    @classmethod
    def of(cls, settings: Mapping[str, Any], inputs: Mapping[str, str]) -> Self:
        function = reward.get("function") if isinstance(reward := settings.get("reward"), dict) else None
        from_python = "'reward':" in str(inputs.get(FUNCTIONS_KEY, ""))
        source = next(reversed(source_history(inputs, FUNCTION_SOURCE)), None)
        return cls(function if isinstance(function, str) else None, from_python, source)

    @classmethod
    def read(cls, manifest: Path) -> Self:
        settings = read_settings(manifest)  # which explains a file that is no run.json
        inputs = json.loads(manifest.read_bytes()).get("inputs")
        return cls.of(settings, inputs if isinstance(inputs, dict) else {})

    @property
    def is_own(self) -> bool:
        return self.from_python or self.function is not None
