"""The settings of `[data]`."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from hintrl.config.sections import Natural, NonEmptyText, NonNegative, Section


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [value] if value else []
    return value


class ColumnsConfig(Section):
    question: NonEmptyText | None = None
    """The question's column. `a+b` joins two, and `a.b` leads into a nested one. Unset, it is recognised."""
    answer: NonEmptyText | None = None
    """The answer's column."""
    hint: NonEmptyText | None = None
    """The hint's column."""
    solution: NonEmptyText | None = None
    """The solution's column."""
    options: NonEmptyText | None = None
    """The column of a multiple-choice problem's options."""


class ReaderConfig(Section):
    """How to read a data file where it is ambiguous."""

    columns: ColumnsConfig = ColumnsConfig()
    decimal_mark: Literal[".", ","] | None = None
    """With `,`, an answer such as `3,5` is 3.5. With `.`, it is a list."""
    first_option: Literal[0, 1] | None = None
    """The number of the first option, where answers are numbers. Unset, the file's range of answers decides."""
    shuffle_seed: Natural = 0
    """Orders options that come as one right and several wrong ones, as GPQA's do."""
    skip_broken: bool = False
    """Leave out the rows that cannot be read, with a warning, instead of refusing the file."""


class DataConfig(ReaderConfig):
    train: NonEmptyText
    """The training problems: a file, or a set on the Hugging Face hub."""
    eval: Annotated[list[NonEmptyText], BeforeValidator(_as_list)] = []
    """A test set or a list of them: files, hub ids, suites, or `SUITE=FILE`."""
    holdout: NonNegative = 0
    """Training problems to set aside as a test set: a share below 1, or else a count."""
    holdout_seed: Natural = 0
    """The seed that picks the holdout. It is separate from `seed`, so that runs with other seeds share a test set."""
    keep_repeats: bool = False
    """Train on a repeated row as often as it occurs."""
