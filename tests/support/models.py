"""Tiny models with random weights, made on the spot."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from hintrl_engine.model.causal_model import CausalModel

SPECIAL = ["<s>", "</s>", "<|user|>", "<|end|>", "<unk>"]
BOS, EOS, USER, END = range(4)
BOXES = [f"\\boxed{{{digit}}}" for digit in range(4)]
VOCABULARY = [*SPECIAL, *BOXES, "<think>", "</think>", *string.printable[:-3], "12"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|user|>{{ m.role[0] }}:{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|user|>a:{% if enable_thinking %}<think>{% endif %}{% endif %}"
)

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,  # large enough that the context matters
}
_GPT = {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}
PACKABLE = {
    "llama": _DECODER | {"tie_word_embeddings": True, "attention_dropout": 0.3},
    "qwen2": _DECODER,
    "qwen3": _DECODER | {"head_dim": 16},
    "qwen3_moe": _DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "granite": _DECODER | {"logits_scaling": 4.0, "attention_multiplier": 0.5},
    "cohere": _DECODER | {"logit_scale": 0.5},
    "gpt2": _GPT,
    "gpt_neox": {key: value for key, value in _DECODER.items() if key != "num_key_value_heads"},
}
UNPACKABLE = {
    "mistral": _DECODER | {"sliding_window": 8},
    "gemma2": _DECODER | {"head_dim": 8, "sliding_window": 8, "final_logit_softcapping": 2.0},
    "lfm2": _DECODER | {"layer_types": ["conv", "full_attention"]},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2},
    "openai-gpt": _GPT,  # has no cache
    "roberta": _DECODER | {"is_decoder": True},  # its head is more than a matrix
}


def tokenizer(*, chat=True):
    """A token for each character, and one for each box, so that random samples are sometimes right."""
    core = Tokenizer(models.BPE({token: i for i, token in enumerate(VOCABULARY)}, [("1", "2")], unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Sequence([])
    core.decoder = decoders.Fuse()
    core.add_special_tokens(SPECIAL)
    core.add_tokens([*BOXES, "<think>", "</think>"])
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", BOS)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        chat_template=TEMPLATE if chat else None,
    )


def network(family="llama", *, attention=None, **overrides):
    """The same weights at every call."""
    options = {"vocab_size": len(VOCABULARY), "bos_token_id": BOS, "eos_token_id": EOS, "pad_token_id": EOS}
    config = transformers.AutoConfig.for_model(family, **options | (PACKABLE | UNPACKABLE)[family] | overrides)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def model(family="llama", **overrides):
    return CausalModel(network(family, **overrides))


def save_guesser(folder, *, chat=True, **shape):
    """A model that mostly boxes a digit below 4 at random and stops."""
    guesser = network(tie_word_embeddings=False, attention_dropout=0.0, initializer_range=0.02, **shape)
    words = tokenizer(chat=chat)
    optimizer = torch.optim.Adam(guesser.parameters(), 2e-2)
    colon, boxes = VOCABULARY.index(":"), torch.arange(len(SPECIAL), len(SPECIAL) + len(BOXES))
    for _ in range(40):
        noise = torch.randint(len(VOCABULARY), (4, 48))
        rows = torch.cat([noise, torch.stack([torch.full([4], colon), boxes, torch.full([4], EOS)], 1)], 1)
        labels = rows.masked_fill(torch.arange(51) < 49, -100)
        optimizer.zero_grad()
        guesser(rows, labels=labels).loss.backward()
        optimizer.step()
    guesser.save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def solo_logprobs(plain_network, prompt, tokens, temperature):
    """The reference: one sequence alone through transformers' own forward pass, with dense logits."""
    tokens = list(map(int, tokens))
    logits = plain_network(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(-1)[range(len(tokens)), tokens]
