"""Numbers the tokens of many sequences so that a prefix they share is there once."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Path:
    """A sequence, as the tree's nodes. Their numbers rise along it."""

    nodes: list[int]
    new: int
    """How many nodes, at its end, this sequence added to the tree."""


class PrefixTree:
    """Node n holds `tokens[n]` at `positions[n]`. Nodes are numbered in the order that they were added."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def find(self, sequence: Sequence[int]) -> list[int]:
        """The nodes of the longest prefix that is in the tree."""
        nodes, parent = [], -1
        for token in sequence:
            if (child := self._children.get((parent, token))) is None:
                break
            nodes.append(parent := child)
        return nodes

    def add(self, sequence: Sequence[int]) -> Path:
        known = self.find(sequence)
        rest = sequence[len(known) :]
        added = range(len(self), len(self) + len(rest))
        parents = [known[-1] if known else -1, *added]
        self._children.update(zip(zip(parents, rest, strict=False), added, strict=True))
        self.tokens.extend(rest)
        self.positions.extend(range(len(known), len(sequence)))
        return Path([*known, *added], len(rest))
