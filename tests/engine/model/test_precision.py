"""The model's probes and the decoder, in bfloat16 as in float32."""

from functools import cache

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from hintrl_engine.decoding import shared_batch
from hintrl_engine.decoding.engine import Engine
from hintrl_engine.decoding.kv_cache import KVCache
from hintrl_engine.model import attention
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.loading import load_network
from hintrl_engine.model.recorded_pass import relative_error
from tests.support import families, models, pretrained
from tests.support.sampling import request, sample_all

CHANGED = "packed sequences change its output"


@cache
def real_network():
    return load_network(pretrained.name_or_skip(), torch.bfloat16)


@pytest.fixture(params=["float32", "bfloat16", pytest.param("pretrained", marks=pytest.mark.slow)])
def network(request):
    if request.param != "pretrained":
        return models.network().to(getattr(torch, request.param))
    real_network().set_attn_implementation("sdpa")
    return real_network()


def shortcuts(model):
    return model._separate_head, model.cache_name, model.unpackable_reason


@pytest.mark.parametrize("family", models.PACKABLE | models.UNPACKABLE)
def test_bfloat16_keeps_every_shortcut_of_float32(family):
    assert shortcuts(CausalModel(models.network(family).to(torch.bfloat16))) == shortcuts(models.model(family))


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe", "gemma3"])
def test_hybrid_models_keep_their_head_and_cache_in_bfloat16(family, tmp_path):
    model = CausalModel(load_network(str(families.save_family(family, tmp_path)), torch.bfloat16))
    assert model._separate_head
    assert model.cache_name is not None


@pytest.mark.parametrize("kernel", ["own", "eager", "one unit off"])
def test_the_shortcuts_hold_however_the_kernels_round(network, kernel, monkeypatch):
    def one_unit_off(*arguments, **options):
        """Worse than any real kernel: every number is moved to one of its neighbours."""
        output = scaled_dot_product_attention(*arguments, **options)
        return output.nextafter(torch.randn_like(output).sign() * torch.inf)

    if kernel == "eager":
        network.set_attn_implementation("eager")
    if kernel == "one unit off":
        monkeypatch.setattr(attention, "scaled_dot_product_attention", one_unit_off)
    separate_head, cache_name, unpackable = shortcuts(CausalModel(network))
    assert (separate_head, cache_name is None, unpackable) == (True, False, None)
    assert not any(module._forward_hooks for module in network.modules())


@pytest.mark.parametrize("fault", ["sees a sibling", "misses an ancestor", "ignores the tree"])
def test_a_wrong_mask_is_caught(network, fault, monkeypatch):
    right = attention._mask

    def wrong(*arguments):
        mask = right(*arguments)
        if fault == "ignores the tree":
            return torch.ones_like(mask).tril()
        mask[7, 4 if fault == "sees a sibling" else 1] ^= True  # a single entry
        return mask

    monkeypatch.setattr(attention, "_mask", wrong)
    assert CausalModel(network).unpackable_reason == CHANGED


def test_wrong_positions_are_caught(network, monkeypatch):
    right = CausalModel.packed_states
    monkeypatch.setattr(
        CausalModel, "packed_states", lambda model, ids, _, attend: right(model, ids, range(len(ids)), attend)
    )
    assert CausalModel(network).unpackable_reason == CHANGED


def test_a_cache_that_loses_its_values_is_caught(network, monkeypatch):
    right = CausalModel.keep_rows

    def forgetful(model, kept, rows):
        right(model, kept, rows)
        kept.layers[-1].values.zero_()

    monkeypatch.setattr(CausalModel, "keep_rows", forgetful)
    assert CausalModel(network).cache_name is None


def test_a_head_that_does_more_than_its_matrix_is_caught(network):
    def cool(module, arguments, output):
        output.logits = output.logits * 1.1

    with network.register_forward_hook(cool):
        assert CausalModel(network).unpackable_reason == "its head cannot run apart"


def test_the_decoder_attends_in_bfloat16_as_sdpa_does_on_each_row_alone(monkeypatch):
    monkeypatch.setattr(shared_batch, "_PADDING_WORTH_A_CALL", 1)
    bias, prompt_lengths, row_lengths, prompt_of = 10 * torch.randn(64), [9, 30], [20, 0, 3], [1, 0, 1]

    def states(*shape):
        return [(offset + torch.randn(*shape, 64)).bfloat16() for offset in (bias, 0)]

    prompts, own, (query, _), new = KVCache(), KVCache(), states(4, 3), states(2, 3)
    prompts.buffers, own.buffers = states(2, 2, 30), states(3, 2, 21)
    attend = shared_batch._DecodeAttention(own, 3, row_lengths, prompts, prompt_lengths, prompt_of, torch.device("cpu"))
    output = attend(query, *new, 0.125)
    for row, (length, prompt) in enumerate(zip(row_lengths, prompt_of, strict=True)):
        seen = [
            torch.cat([first[prompt, :, : prompt_lengths[prompt]], second[row, :, :length], last[:, [row]]], 1)[None]
            for first, second, last in zip(prompts.buffers, own.buffers, new, strict=True)
        ]
        expected = scaled_dot_product_attention(query[None, :, [row]], *seen, enable_gqa=True)[0, :, 0]
        assert relative_error(output[:, row], expected) < 0.02


def test_with_large_query_and_key_biases_the_decoders_gap_is_that_of_sdpa():
    network = models.network("qwen2", hidden_size=128, initializer_range=0.05)
    with torch.no_grad():
        layer = network.model.layers[0].self_attn
        for projection in (layer.q_proj, layer.k_proj):  # as in Qwen2.5, where RoPE turns them slowly
            projection.bias.view(-1, 2, 16)[..., -2:] = 30
    model, asked = CausalModel(network.bfloat16()), request(count=64, temperature=1.0, stop=frozenset())

    @torch.no_grad()
    def gap(engine):
        (samples,) = sample_all(engine, [asked])
        states, nodes = model.hidden_states([[*asked.prompt, *sample.tokens[:-1]] for sample in samples])
        logprobs = model.logits(states).log_softmax(-1).numpy()
        learner = [logprobs[own[-len(s.tokens) :], s.tokens] for s, own in zip(samples, nodes, strict=True)]
        return np.abs(np.concatenate(learner) - np.concatenate([sample.logprobs for sample in samples])).mean()

    # The static cache decodes with SDPA, which may round exactly as the learner does and so have no gap at all.
    # With scores in bfloat16, the gap is 0.15.
    assert gap(Engine(model)) < max(2 * gap(Engine(model, graphs=True)), 0.005)
