"""The reward service as one of TRL's `reward_funcs`. It needs no TRL itself."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from hintrl_client.errors import InputError
from hintrl_client.reward_function import compute_rewards


@dataclass
class TrlReward:
    url: str | None = None
    """The reward service's URL. Unset, it is HINTRL_REWARD_URL."""
    api_key: str | None = field(default=None, repr=False)
    column: str = "answer"
    """The data set's column of golds. Those called `kind` and `question` are read too, if they are there."""
    stop_ids: Collection[int] = ()
    """The stop tokens. If given, a completion that ends on none was cut off, and is wrong whatever it has boxed."""

    __name__ = "hintrl"  # TRL names its metrics by this

    def __call__(
        self, completions: Sequence[Any], completion_ids: Sequence[Sequence[int]] | None = None, **columns: Any
    ) -> list[float | None]:
        if self.column not in columns:
            raise InputError(f"the data set has no column {self.column!r} with the gold answers")
        texts = [each if isinstance(each, str) else each[-1].get("content") or "" for each in completions]
        if self.stop_ids and completion_ids:
            texts = [text if ids[-1] in self.stop_ids else "" for text, ids in zip(texts, completion_ids, strict=True)]
        kinds, questions = (columns.get(name) or [None] * len(texts) for name in ("kind", "question"))
        return compute_rewards(texts, columns[self.column], kinds, questions, self.url, self.api_key)
