"""Times the linear layers' matrix products on a CPU, in every thread and in the backward pass too.

No tuning outside them can make a step shorter than they are. Attention's own products are not among them.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from hintrl_engine.decoding import cpu_weights


def _into_new_tensor(product: Callable[..., Tensor], *operands: Tensor, **factors: float) -> Tensor:
    """With `out` a product is another operator, whose kernel has not been replaced."""
    return product(*operands, **factors, out=operands[0].new_empty(0))


@contextmanager
def timed_products() -> Iterator[list[float]]:
    """Yields the list that gets each product's seconds."""
    seconds: list[float] = []

    def timed(function: Callable[..., Tensor], *arguments: Any, **keywords: Any) -> Tensor:
        started = time.perf_counter()
        result = function(*arguments, **keywords)
        seconds.append(time.perf_counter() - started)
        return result

    kernels = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
        for name in ("mm", "addmm"):
            kernels.impl(name, partial(timed, _into_new_tensor, getattr(torch, name)), "CPU")
    with patch.object(cpu_weights, "_linear", partial(timed, cpu_weights._linear)):
        yield seconds
