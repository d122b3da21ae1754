import pytest
import torch
from transformers import AutoModelForCausalLM

from benchmarks.workloads import model_config
from hintrl.learner import budget
from hintrl.learner.footprint import Footprint, total_bytes
from hintrl.learner.model_shape import ModelShape
from hintrl.learner.scorer import Scorer, checkpoint_layers
from hintrl.records.training_sample import Response
from hintrl.training.workers import workload_of
from hintrl_client import HintrlError
from tests.support import models
from tests.support.groups import learn, make_config, make_group, make_worker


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
def test_the_shape_counts_what_a_token_keeps_and_packing_is_linear(family):
    model = models.model(family)
    small, tenfold = (kept_for_backward(model, responses, 300) for responses in (2, 20))
    assert tenfold < 10.5 * small
    layers = sum(ModelShape.of(model.network).layers)
    assert layers < tenfold / 6000 < 1.4 * layers  # the last norm and the positions' encoding are the rest
    checkpoint_layers(model)
    assert kept_for_backward(model, 20, 300) < tenfold / 3


def footprint_of(network, config, ranks):
    return Footprint.of(ModelShape.of(network), config.learner, workload_of(config), ranks)


def footprint(ranks=1, **settings):
    """Of Qwen2.5-7B in bfloat16."""
    with torch.device("meta"):
        network = AutoModelForCausalLM.from_config(model_config("Qwen2.5-7B"), dtype=torch.bfloat16)
    return footprint_of(network, make_config(**settings), ranks)


def test_the_budget_is_the_largest_power_of_two_whose_update_fits():
    seven = footprint(ranks=4)

    def needed(tokens):
        return total_bytes(seven.gradients()) + (1 + budget.HEADROOM) * total_bytes(seven.working(tokens))

    assert budget.fitting_tokens(seven, needed(32_768), "cuda") == 32_768
    assert budget.fitting_tokens(seven, needed(32_768) - 1, "cuda") == 16_384
    assert [budget.fitting_tokens(seven, room, "cpu") for room in (0, 1e15)] == [256, 2048]
    assert budget.fitting_tokens(footprint(learner__micro_batch_tokens=5000), 0, "cuda") == 5000


def test_offload_leaves_room_for_the_float32_gradients_on_the_gpu():
    offloaded = footprint(learner__offload=True)
    assert total_bytes(offloaded.gradients()) == pytest.approx(4 * 7.616e9, rel=0.01)
    beside_vllm = 0.6 * 80e9 - total_bytes(offloaded.resident())
    assert budget.fitting_tokens(offloaded, beside_vllm, "cuda") == 256


def test_the_first_update_leaves_room_for_adams_moments(monkeypatch, ranks):
    tiny = footprint_of(models.network(), make_config(), 1)
    enough = total_bytes(tiny.gradients()) + (1 + budget.HEADROOM) * total_bytes(tiny.working(1024))
    monkeypatch.setattr(budget, "free_bytes", lambda device: enough / 0.6 + 1)
    assert [budget.micro_batch_tokens(tiny, ranks, updates) for updates in (0, 1)] == [512, 1024]


def test_running_out_of_memory_names_the_settings(ranks):
    worker = make_worker(model := models.model(), make_config(), ranks)
    model.network.get_input_embeddings().register_forward_hook(lambda *_: torch.empty(2**55))
    with pytest.raises(HintrlError, match=r"out of memory in the update. Lower learner.micro_batch_tokens \(now"):
        learn(worker, 1, [make_group(0, [0, 1])])
