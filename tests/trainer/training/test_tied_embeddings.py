"""An adapter on one of a tied head and embeddings changes only that one, also once it is merged."""

import numpy as np
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from hintrl.audit.arrays import unpack_ids, unpack_logprobs
from hintrl.config.settings import LoraConfig
from hintrl.learner.export import Exporter
from hintrl.learner.lora import add_adapter, save_adapter
from hintrl_engine.model.loading import load_model, load_network, load_peft_model
from tests.support import models
from tests.support.families import save_family
from tests.support.processes import succeeded
from tests.support.runs import Project, select

pytestmark = pytest.mark.filterwarnings("ignore:.*a tied layer is part of the adapter")

TOKENS = torch.tensor([[0, 9, 12, 40, 41, 17, 23, 60]])


@pytest.mark.parametrize("family", ["qwen2", "qwen3_5", "gemma3"])
@pytest.mark.parametrize("targets", [["lm_head"], ["embed_tokens"], ["lm_head", "embed_tokens"], ["q_proj"]])
@torch.no_grad()
def test_the_merged_model_has_the_adapters_logits_and_its_bases_layout(tmp_path, family, targets):
    base, adapter, merged = (tmp_path / name for name in ("base", "adapter", "merged"))
    network = load_network(str(save_family(family, base)), torch.float32)
    assert network.get_output_embeddings().weight is network.get_input_embeddings().weight
    adapted = add_adapter(network, LoraConfig(rank=2, targets=targets), base=str(base))
    for parameter in (each for each in adapted.parameters() if each.requires_grad):
        parameter.normal_(std=0.05)
    save_adapter(adapted, adapter, torch.Tensor.detach)
    merged.mkdir()
    Exporter(load_peft_model(str(adapter), torch.float32).merge_and_unload()).save(merged)

    expected, sampled = adapted(TOKENS).logits, load_model(str(adapter), torch.device("cpu"))
    torch.testing.assert_close(load_network(str(merged), torch.float32)(TOKENS).logits, expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        sampled.logits(sampled.hidden_states(TOKENS.tolist())[0]), expected[0], atol=1e-3, rtol=0
    )
    before, after = (set(load_file(folder / "model.safetensors")) for folder in (base, merged))
    assert before <= after
    assert [name.endswith("lm_head.weight") for name in after - before] == [True] * (targets != ["q_proj"])


@torch.no_grad()
def test_a_run_samples_from_what_its_adapter_and_its_model_hold(tmp_path, reward_url, hints_url):
    project = Project(tmp_path, save_family("qwen2", tmp_path / "base"), 2)
    project.use(reward_url=reward_url, hints_url=hints_url)
    settings = ["lora.rank=2", "lora.targets=['lm_head', 'q_prj']", "objective.entropy_bonus=0.1", "optimizer.lr=0.02"]
    assert "lora.targets: q_prj does nothing" in succeeded(project.train(*settings, "steps=2")).stderr
    base = AutoModelForCausalLM.from_pretrained(project.model, dtype=torch.float32)
    untrained = base(TOKENS).logits
    merged = AutoModelForCausalLM.from_pretrained(project.output / "model")
    adapted = PeftModel.from_pretrained(base, project.output / "adapter")
    assert (merged(TOKENS).logits - untrained).abs().max() > 0.1
    torch.testing.assert_close(merged(TOKENS).logits, adapted(TOKENS).logits, atol=1e-3, rtol=0)

    succeeded(project.train(*settings, "steps=3", flags=["--resume"]))  # the third step samples those weights
    query = """SELECT rollout_prompt, token_ids, sampler_logprobs
               FROM rollout_tokens t JOIN rollout_groups g ON g.id = t.group_id WHERE step = 3 LIMIT 1"""
    ((prompt, tokens, logprobs),) = select(project.output, query)
    prompt = AutoTokenizer.from_pretrained(project.model).encode(prompt, add_special_tokens=False)
    logprobs = unpack_logprobs(logprobs)
    expected = models.solo_logprobs(merged, prompt, unpack_ids(tokens, len(logprobs)), 0.9)
    np.testing.assert_allclose(logprobs, expected, atol=1e-2)
