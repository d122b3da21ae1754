"""Numbers the tokens of many sequences so that a shared prefix is stored once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
TokenIds = Sequence[int] | NDArray[np.integer]


def common_prefix_length(first: Indices, second: Indices) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


@dataclass(frozen=True, eq=False)
class TreePath:
    """A sequence's nodes in the tree. Their numbers rise along it."""

    nodes: Indices
    tokens: Indices
    num_new: int
    """How many nodes, at its end, this sequence added to the tree."""


class PrefixTree:
    """A radix tree with one node for each token. Nodes are numbered in the order that they were added."""

    def __init__(self) -> None:
        self._size = 0
        self._branches: dict[tuple[int, int], tuple[int, Indices]] = {}
        """The first node and the tokens that each sequence added, by their parent node and their first token."""

    def __len__(self) -> int:
        return self._size

    def add(self, sequence: TokenIds) -> TreePath:
        tokens = np.asarray(sequence, np.int64)
        nodes = np.empty_like(tokens)
        parent, known = -1, 0
        while known < len(tokens) and (branch := self._branches.get((parent, int(tokens[known])))):
            first, added = branch
            length = common_prefix_length(added, tokens[known:])
            nodes[known : known + length] = np.arange(first, first + length)
            parent, known = first + length - 1, known + length
        if new := len(tokens) - known:
            self._branches[parent, int(tokens[known])] = (self._size, tokens[known:])
            nodes[known:] = np.arange(self._size, self._size + new)
            self._size += new
        return TreePath(nodes, tokens, new)


def added_nodes(paths: Sequence[TreePath]) -> tuple[Indices, Indices]:
    """Returns the token and the position of each node that `paths` added, in the nodes' order."""
    positions = [np.arange(len(path.tokens) - path.num_new, len(path.tokens)) for path in paths]
    tokens = [path.tokens[len(path.tokens) - path.num_new :] for path in paths]
    return np.concatenate(tokens), np.concatenate(positions)
