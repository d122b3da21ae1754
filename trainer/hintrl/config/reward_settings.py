"""The settings of `[reward]`. They only name functions: reading them imports nothing."""

from collections import Counter
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hintrl.config.sections import Section


def split_function(spec: str) -> tuple[str, str]:
    """Returns the file or the module of `FILE.py:NAME` or `package.module:NAME`, and the name."""
    location, _, name = spec.rpartition(":")
    return location, name


def _check_function(spec: str) -> str:
    location, name = split_function(spec)
    is_module = all(part.isidentifier() for part in location.split("."))
    if not (location.endswith(".py") or is_module) or not name.isidentifier():
        raise ValueError("should be FILE.py:NAME or package.module:NAME, such as checker.py:solved")
    return spec


def _check_name(name: str) -> str:
    if not (name.isascii() and name[:1].isalpha() and name.replace("-", "_").isidentifier() and len(name) <= 64):
        raise ValueError("should be a letter followed by letters, digits, _ or -, since it names a metric")
    return name


def _check_tables(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("is a list of tables: write [[reward.bonus]], with double brackets")
    return value


FunctionSpec = Annotated[str, AfterValidator(_check_function)]


class BonusConfig(Section):
    name: Annotated[str, AfterValidator(_check_name)]
    """It names the metric `reward_bonus_NAME`, and the bonus in `--set reward.bonus.NAME.weight=0.2`."""
    function: FunctionSpec
    """A function like `reward.function`. Only its number counts."""
    weight: Annotated[float, Field(ge=-1e6, le=1e6)] = 1.0
    """The function's value times this is added to the reward. With 0 the bonus is only measured."""


class RewardConfig(Section):
    function: FunctionSpec | None = None
    """Your own grader for every row: `FILE.py:NAME` or `package.module:NAME`. Unset, the reward service grades."""
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 60
    """Seconds that one call of a function may take, not counting its wait for a turn. A longer one is an error."""
    concurrency: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Calls of each function at one time. Unset, it is up to 8 processes for a plain function, and 64 calls in one
    process for an async one."""
    bonus: Annotated[list[BonusConfig], BeforeValidator(_check_tables)] = []
    """Further rewards, each a `[[reward.bonus]]`. They shape the advantage, and never decide what is right."""

    @model_validator(mode="after")
    def _check_names_differ(self) -> Self:
        for name, count in Counter(bonus.name for bonus in self.bonus).items():
            if count > 1:
                raise ValueError(f"has {count} bonuses called {name}: give each its own name")
        return self
