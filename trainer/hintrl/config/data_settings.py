"""The settings of `[data]`."""

import io
import logging
import re
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, PrivateAttr

from hintrl.config.sections import Natural, NonEmptyText, NonNegative, Section
from hintrl_client.wire import BUILT_IN_KINDS, KIND_PATTERN

log = logging.getLogger(__name__)


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [value] if value else []
    return value


def _check_names(value: Any) -> Any:
    names = value if isinstance(value, list) else [value]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise ValueError("should be the name of a file or of a hub set, or a list of them")
    return value


def _check_kind(name: str) -> str:
    if not re.fullmatch(KIND_PATTERN, name):
        raise ValueError(f"should be {', '.join(BUILT_IN_KINDS)}, or the name of one of the reward service's graders")
    return name.lower() if name.lower() in BUILT_IN_KINDS else name


def _check_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name, errors="surrogateescape").read()
    except (LookupError, ValueError) as error:
        raise ValueError("should name an encoding of text, such as utf-8, cp1251 or gbk") from error
    return name


class ColumnsConfig(Section):
    question: NonEmptyText | None = None
    """The question's column, by name or number. `a+b` joins two, and `a.b` is nested. Unset, it is recognised."""
    answer: NonEmptyText | None = None
    """The answer's column."""
    hint: NonEmptyText | None = None
    """The hint's column."""
    solution: NonEmptyText | None = None
    """The solution's column."""
    options: NonEmptyText | None = None
    """The column of a multiple-choice problem's options, or one for each, as in `2+3+4+5`."""
    tests: NonEmptyText | None = None
    """The column of the tests of code."""
    setup: NonEmptyText | None = None
    """The column of the code that runs before the tests."""


class ReaderConfig(Section):
    """How to read a data file where it is ambiguous."""

    columns: ColumnsConfig = ColumnsConfig()
    kind: Annotated[str, AfterValidator(_check_kind)] | None = None
    """The kind of the rows that have no `kind`: `math`, `choice`, `text`, `code` or a grader's name. Unset, it is
    recognised."""
    encoding: Annotated[NonEmptyText, AfterValidator(_check_encoding)] | None = None
    """The encoding of text files, such as `cp1251`. Unset, it is detected among the UTF encodings and `cp1252`."""
    decimal_mark: Literal[".", ","] | None = None
    """With `,`, an answer such as `3,5` is 3.5. With `.`, it is a list."""
    first_option: Literal[0, 1] | None = None
    """The number of the first option, where answers are numbers. Unset, the file's range of answers decides."""
    shuffle_seed: Natural = 0
    """Orders options that come as one right and several wrong ones, as GPQA's do."""
    skip_broken: bool = False
    """Leave out the rows that cannot be read, with a warning, instead of refusing the file."""
    keep_system: bool = False
    """Keep a system turn that is the same in every row of a file of 5 rows or more."""
    reading: Literal[1, 2] = 2
    """The version of the rules that turn rows into problems. Unset, a resumed run keeps the one that it began with."""

    _has_function: bool = PrivateAttr(default=False)
    _kinds: Callable[[], Collection[str]] | None = PrivateAttr(default=None)

    def for_grading(self, *, function: bool = False, kinds: Callable[[], Collection[str]] | None = None) -> Self:
        """Returns these settings for a reader that knows how rows will be graded. That is not stored with them.

        Under a reward `function` rows need no answer. `kinds` returns the reward service's kinds, and is called only
        if a row has one that is not built in.
        """
        copy = self.model_copy()
        copy._has_function, copy._kinds = function, kinds and cache(kinds)
        return copy

    @property
    def has_function(self) -> bool:
        return self._has_function

    @property
    def has_service(self) -> bool:
        return self._kinds is not None

    def served_kinds(self) -> Collection[str]:
        return self._kinds() if self._kinds else ()

    def with_reading_of(self, run_settings: Mapping[str, Any]) -> Self:
        """Returns these settings with the `reading` of a run's stored ones, unless they set their own."""
        if "reading" in self.model_fields_set:
            return self
        data = run_settings.get("data")
        began_with_first = not isinstance(data, dict) or data.get("reading", 1) == 1
        if began_with_first:
            log.info("data is read by the rules that the run began with, which are data.reading = 1")
        return self.model_copy(update={"reading": 1}) if began_with_first else self


class DataConfig(ReaderConfig):
    train: Annotated[str | list[str], BeforeValidator(_check_names)]
    """The training problems: a file, `FILE@SPLIT` or a set on the Hugging Face hub, or a list of them."""
    eval: Annotated[list[NonEmptyText], BeforeValidator(_as_list)] = []
    """A test set or a list of them: files, hub ids, suites, or `SUITE=FILE`."""
    holdout: NonNegative = 0
    """Training problems to set aside as a test set: a share below 1, or else a count."""
    holdout_seed: Natural = 0
    """The seed that picks the holdout. It is separate from `seed`, so that runs with other seeds share a test set."""
    keep_repeats: bool = False
    """Train on a repeated row as often as it occurs."""

    @property
    def train_files(self) -> list[str]:
        return list(_as_list(self.train))
