import pytest
import torch

from hintrl.learner import budget
from hintrl.learner.learner import Learner
from hintrl.learner.scorer import Scorer, checkpoint_layers
from hintrl.training_sample import Response
from hintrl_client import HintrlError
from hintrl_services.inference.builtin.memory import activation_bytes
from tests.support import models
from tests.support.groups import learn, make_config, make_group


def kept_for_backward(model, responses, length):
    storages, weights = {}, {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    batch = [Response(n, 0, (n,), (7,) * length) for n in range(responses)]
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        scores = Scorer(model, 1.0, 64)(batch)
    assert scores.logprobs.requires_grad
    return sum(size for address, size in storages.items() if address not in weights)


@pytest.mark.parametrize("family", ["llama", "qwen3", "qwen3_moe"])
def test_the_estimate_covers_what_a_token_keeps_and_packing_is_linear(family):
    model = models.model(family)
    small, tenfold = (kept_for_backward(model, responses, 300) for responses in (2, 20))
    assert tenfold < 10.5 * small
    assert 0.35 < tenfold / 6000 / activation_bytes(model.network, checkpointing=False) < 1
    checkpoint_layers(model)
    assert kept_for_backward(model, 20, 300) / 6000 < activation_bytes(model.network, checkpointing=True)


def test_the_budget_follows_free_memory_unless_it_is_given(monkeypatch, ranks):
    def tokens(free, unclaimed=0, **settings):
        monkeypatch.setattr(budget, "free_bytes", lambda device: free)
        return budget.micro_batch_tokens(models.model(), make_config(**settings).learner, ranks, unclaimed)

    assert [tokens(free) for free in (0, 8e6, 16e6, 1e12)] == [256, 512, 1024, 2048]
    assert (tokens(16e6, 8e6), tokens(0, learner__micro_batch_tokens=5000)) == (512, 5000)


def test_running_out_of_memory_names_the_settings(ranks):
    learner = Learner(model := models.model(), make_config(), ranks)
    model.network.get_input_embeddings().register_forward_hook(lambda *_: torch.empty(2**55))
    with pytest.raises(HintrlError, match=r"out of memory in the update. Lower learner.micro_batch_tokens \(now"):
        learn(learner, 1, [make_group(0, [0, 1])])
