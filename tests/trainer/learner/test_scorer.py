import random

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hintrl.learner.scorer import Scorer, checkpoint_layers
from hintrl.records.training_sample import Response
from tests.support import models


def responses(lengths=(1, 1, 7, 7, 30, 300, 90, 90, 90)):
    """Short ones that share an attention call, a long one that has its own, duplicates, and a lone prompt."""
    rng = random.Random(0)

    def tokens(count):
        return tuple(rng.randrange(5, 100) for _ in range(count))

    prefix = tokens(20)
    prompts = [prefix + tokens(5), prefix + tokens(9), prefix, tokens(1)]
    made = [Response(0, i, prompts[i % 4], tokens(length)) for i, length in enumerate(lengths)]
    return [*made, made[2]]


@pytest.mark.parametrize("family", models.PACKABLE | models.UNPACKABLE)
def test_logprobs_and_gradients_equal_those_of_each_sequence_alone(family):
    model, plain, batch = models.model(family), models.network(family, attention="eager"), responses()
    assert (model.unpackable_reason is None) == (family in models.PACKABLE), model.unpackable_reason
    checkpoint_layers(model)
    ours = Scorer(model, 0.7, chunk=64)(batch).logprobs
    theirs = torch.cat([models.solo_logprobs(plain, r.prompt, r.tokens, 0.7) for r in batch])
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=1e-4)

    weights = torch.randn(len(ours))
    ours.backward(weights)
    theirs.backward(weights)
    for mine, other in zip(model.network.parameters(), plain.parameters(), strict=True):
        assert (mine.grad - other.grad).norm() <= 1e-3 * other.grad.norm() + 1e-4


class Largest(TorchDispatchMode):
    """The most rows of any tensor with a column for each word."""

    rows = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if isinstance(result, torch.Tensor) and result.ndim == 2 and result.shape[1] == 5000:
            self.rows = max(self.rows, len(result))
        return result


@pytest.mark.parametrize("chunk", [40, 160])
def test_logits_exist_one_chunk_at_a_time(chunk):
    scorer, kept = Scorer(models.model(vocab_size=5000), 1.0, chunk), []
    head = scorer.model.network.get_output_embeddings().weight
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.shape) or t, lambda t: t)
    with Largest() as largest, hooks:
        scorer(responses([24] * 20)).logprobs.sum().backward()
    assert chunk / 2 < largest.rows <= chunk
    logits = [shape for shape in kept if 5000 in shape and shape.numel() != head.numel()]
    assert [rows <= chunk for rows, _ in logits] == [True], "only the last chunk's are kept"


def test_activation_checkpointing_keeps_a_fraction_of_the_activations():
    def kept_bytes(model):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            Scorer(model, 1.0, 64)(responses())
        return sum(sizes)

    checkpointed = models.model()
    checkpoint_layers(checkpointed)
    assert kept_bytes(checkpointed) < kept_bytes(models.model()) / 5
