"""The reward service as one of TRL's `reward_funcs`. It needs no TRL itself."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hintrl_client.errors import InputError
from hintrl_client.reward_function import grade_items, reward_item, rewards_of
from hintrl_client.wire import KINDS_WITH_GOLD, RewardItem

_NOT_EXTRA = ("prompt", "prompts", "hint")


def _is_column(values: object, rows: int) -> bool:
    """TRL passes its state and its loggers among the columns."""
    return isinstance(values, Collection) and not isinstance(values, str | Mapping) and len(values) == rows


@dataclass
class TrlReward:
    url: str | None = None
    """The reward service's URL. Unset, it is HINTRL_REWARD_URL."""
    api_key: str | None = field(default=None, repr=False)
    column: str = "answer"
    """The data set's column of golds. Those called `kind` and `question` are read too, and the rest are `extra`."""
    stop_ids: Collection[int] = ()
    """The stop tokens. If given, a completion that ends on none was cut off, and is wrong whatever it has boxed."""
    kind: str = "math"
    """The kind of the rows that name none."""

    __name__ = "hintrl"  # TRL names its metrics by this

    def __call__(
        self, completions: Sequence[Any], completion_ids: Sequence[Sequence[int]] | None = None, **columns: Any
    ) -> list[float | None]:
        texts = [each if isinstance(each, str) else each[-1].get("content") or "" for each in completions]
        items = self.items(texts, completion_ids, columns)
        return rewards_of(items, grade_items(items, self.url, self.api_key))

    def items(
        self, texts: Sequence[str], completion_ids: Sequence[Sequence[int]] | None, columns: Mapping[str, Any]
    ) -> list[RewardItem]:
        if self.stop_ids and completion_ids:
            texts = [text if ids[-1] in self.stop_ids else "" for text, ids in zip(texts, completion_ids, strict=True)]
        names = [name for name, values in columns.items() if _is_column(values, len(texts)) and name not in _NOT_EXTRA]
        rows = [{name: columns[name][index] for name in names} for index in range(len(texts))]
        items = [
            reward_item(text, row.pop(self.column, None), row, self.kind) for text, row in zip(texts, rows, strict=True)
        ]
        if self.column not in columns and any(item.kind in KINDS_WITH_GOLD for item in items):
            raise InputError(f"the data set has no column {self.column!r} with the gold answers")
        return items
