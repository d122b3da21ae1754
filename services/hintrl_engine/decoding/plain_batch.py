"""Decoding for models that cannot be packed: each prompt's rows on the model's own cache."""

from collections.abc import Sequence
from itertools import groupby

import torch
from transformers import Cache

from hintrl_engine.decoding.rows import Row, extend
from hintrl_engine.model.causal_model import CausalModel


class _Siblings:
    """Rows that began together on one prompt. They have one length, so they need no padding."""

    def __init__(self, model: CausalModel, rows: list[Row]) -> None:
        self._model = model
        self.rows = rows
        self._cache: Cache | None = None

    def step(self) -> None:
        model, prompt = self._model, self.rows[0].request.prompt
        # The prompt goes through the model once, and every row starts from that one source.
        sources = list(range(len(self.rows))) if self.rows[0].tokens else [0] * len(self.rows)
        distinct = self.rows[: sources[-1] + 1]
        if model.cache_name is None:
            whole = torch.tensor([[*prompt, *row.tokens] for row in distinct], device=model.device)
            states = model.plain_states(whole)[:, -1]
        else:
            unseen = torch.tensor([row.tokens[-1:] or prompt for row in distinct], device=model.device)
            states, self._cache = model.next_states(unseen, self._cache)
        extend(self.rows, model.logits(states), sources)

        going = [source for source, row in zip(sources, self.rows, strict=True) if row.finish_reason is None]
        self.rows = [row for row in self.rows if row.finish_reason is None]
        if self._cache is not None and going and going != list(range(len(distinct))):
            model.keep_rows(self._cache, going)


class PlainBatch:
    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._families: list[_Siblings] = []

    @property
    def rows(self) -> list[Row]:
        return [row for siblings in self._families for row in siblings.rows]

    def add(self, rows: Sequence[Row]) -> None:
        for _, siblings in groupby(rows, key=lambda row: row.request.prompt):
            self._families.append(_Siblings(self._model, list(siblings)))

    def step(self) -> None:
        """Give every row one token, and drop those that it finishes."""
        for siblings in self._families:
            siblings.step()
        self._families = [siblings for siblings in self._families if siblings.rows]
