"""Decodes models that cannot be packed: each prompt's rows run apart, on the model's own cache."""

from collections.abc import Sequence
from itertools import groupby

import torch
from transformers import Cache

from hintrl_engine.decoding.rows import DecodeRow, sample_next_tokens
from hintrl_engine.model.causal_model import CausalModel


class _PromptGroup:
    """Rows that began together on one prompt. They have one length, so they need no padding."""

    def __init__(self, model: CausalModel, rows: list[DecodeRow]) -> None:
        self._model = model
        self.rows = rows
        self._cache: Cache | None = None

    def step(self) -> None:
        model, prompt = self._model, self.rows[0].request.prompt
        if self.rows[0].tokens:
            distinct, sources = self.rows, list(range(len(self.rows)))
        else:  # the prompt goes through the model once, and every row samples from those logits
            distinct, sources = self.rows[:1], [0] * len(self.rows)
        if model.cache_name is None:
            whole = torch.tensor([[*prompt, *row.tokens] for row in distinct], device=model.device)
            states = model.plain_states(whole)[:, -1]
        else:
            unseen = torch.tensor([row.tokens[-1:] or prompt for row in distinct], device=model.device)
            states, self._cache = model.next_states(unseen, self._cache)
        sample_next_tokens(self.rows, model.logits(states), sources)

        unfinished = [source for source, row in zip(sources, self.rows, strict=True) if row.finish_reason is None]
        self.rows = [row for row in self.rows if row.finish_reason is None]
        if self._cache is not None and unfinished and unfinished != list(range(len(distinct))):
            model.keep_rows(self._cache, unfinished)


class PlainBatch:
    def __init__(self, model: CausalModel) -> None:
        self._model = model
        self._groups: list[_PromptGroup] = []

    @property
    def rows(self) -> list[DecodeRow]:
        return [row for group in self._groups for row in group.rows]

    def add(self, rows: Sequence[DecodeRow]) -> None:
        for _, same_prompt in groupby(rows, key=lambda row: row.request.prompt):
            self._groups.append(_PromptGroup(self._model, list(same_prompt)))

    def step(self) -> None:
        """Gives every row one token, and drops the rows that finish."""
        for group in self._groups:
            group.step()
        self._groups = [group for group in self._groups if group.rows]
