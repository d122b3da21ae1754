"""Tiny random models of today's families, saved as their publishers save them."""

import json

import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.support import models

_TEXT = {
    "vocab_size": len(models.VOCABULARY),
    "bos_token_id": models.BOS,
    "eos_token_id": models.EOS,
    "pad_token_id": models.EOS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_HYBRID = _TEXT | {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
}
_HYBRID_EXPERTS = _HYBRID | _EXPERTS | {"shared_expert_intermediate_size": 16}
_GEMMA = _TEXT | {"head_dim": 8, "sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 5e5, "factor": 32.0, "low_freq_factor": 1.0}
_LLAMA3_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 512}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "patch_size": 4}
_QWEN_VISION = _VISION | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "num_position_embeddings": 16}
_SIGLIP = _VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "vision_use_head": False}
_MLLAMA_VISION = _VISION | {"num_hidden_layers": 1, "num_global_layers": 1, "attention_heads": 2, "image_size": 16}

FAMILIES = {
    "qwen2": _TEXT | {"tie_word_embeddings": True},
    "qwen3": _TEXT | {"head_dim": 16, "tie_word_embeddings": True},
    "qwen3_moe": _TEXT | _EXPERTS,
    "qwen3_5": {"text_config": _HYBRID | {"tie_word_embeddings": True}, "vision_config": _QWEN_VISION},
    "qwen3_5_text": _HYBRID,
    "qwen3_5_moe": {"text_config": _HYBRID_EXPERTS, "vision_config": _QWEN_VISION},
    "qwen3_5_moe_text": _HYBRID_EXPERTS,
    "llama": _TEXT | {"rope_parameters": _LLAMA3_ROPE},
    "mllama": {
        "text_config": _TEXT | {"num_hidden_layers": 3, "cross_attention_layers": [1]},
        "vision_config": _MLLAMA_VISION | {"vision_output_dim": 32, "intermediate_layers_indices": [0]},
    },
    "gemma3": {"text_config": _GEMMA, "vision_config": _SIGLIP, "mm_tokens_per_image": 4},
    "gemma3_text": _GEMMA,
}
FAMILIES["qwen3_5"]["tie_word_embeddings"] = True


def _as_published(family, tensors):
    """What the hub's files have, and transformers' own `save_pretrained` would not write."""
    if family == "qwen3":  # a second copy of the tied embedding
        return tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}
    if family in ("qwen3_5", "qwen3_5_moe"):  # a head for multi-token prediction, and experts in one tensor
        return tensors | {"mtp.fc.weight": torch.ones(32, 64, dtype=torch.bfloat16)}
    if family == "gemma3":  # the names of transformers 4
        return {name.replace("vision_tower.", "vision_tower.vision_model."): t for name, t in tensors.items()}
    return tensors


def save_family(family, folder, **text_options):
    """In bfloat16, with a tokenizer, and with a processor's file if it sees images."""
    options = FAMILIES[family]
    sees = "vision_config" in options
    options = options | ({"text_config": options["text_config"] | text_options} if sees else text_options)
    maker = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    network = maker.from_config(transformers.AutoConfig.for_model(family, **options), dtype=torch.bfloat16)
    network.save_pretrained(folder, save_original_format=family != "qwen3_5_moe")
    file = folder / "model.safetensors"
    save_file({n: t.clone() for n, t in _as_published(family, load_file(file)).items()}, file, {"format": "pt"})
    models.tokenizer().save_pretrained(folder)
    if sees:
        (folder / "preprocessor_config.json").write_text(json.dumps({"do_resize": True}))
    return folder
