"""The sizes of a model that decide its memory. They come from its structure, so it needs no weights."""

from dataclasses import dataclass
from typing import Any, Self

from hintrl_engine.model.memory import head_widths, kv_bytes_per_token, mlp_width

_DELTA_RULE_CHUNK = 64


@dataclass(frozen=True)
class ModelShape:
    itemsize: int
    """The bytes of one weight."""
    parameters: int
    trained: tuple[int, ...]
    """The elements of each trained tensor."""
    largest_tensor: int
    hidden_size: int
    vocab_size: int
    trained_head: int
    """The elements of the head's matrix, or 0 if it is frozen."""
    tied_embeddings: bool
    layers: tuple[int, ...]
    """The bytes of one token's activations that each layer saves for the backward pass."""
    mlp_width: int
    routed_width: int
    """The elements of a token's copies on their way to a mixture's experts."""
    kv_bytes_per_token: int
    context: int | None
    packed: bool
    """Whether a micro-batch goes through the model as one row. Otherwise each sequence goes alone."""

    @classmethod
    def of(cls, network: Any, *, packed: bool = True) -> Self:
        """Reads a network with its adapter, if it has one, before ZeRO-3 has partitioned it."""
        config, head = network.config.get_text_config(), network.get_output_embeddings()
        embedding = network.get_input_embeddings().weight
        head = getattr(head, "weight", embedding)
        parameters = list(network.parameters())
        kinds = getattr(config, "layer_types", None) or ["full_attention"] * getattr(config, "num_hidden_layers", 1)
        head_norms = any(name.endswith("q_norm") for name, _ in network.named_modules())
        layer = _LayerActivations(config, network.dtype.itemsize, embedding.requires_grad, head_norms)
        return cls(
            itemsize=network.dtype.itemsize,
            parameters=sum(parameter.numel() for parameter in parameters),
            trained=tuple(parameter.numel() for parameter in parameters if parameter.requires_grad),
            largest_tensor=max(parameter.numel() for parameter in parameters),
            hidden_size=config.hidden_size,
            vocab_size=config.vocab_size,
            trained_head=head.numel() * head.requires_grad,
            tied_embeddings=head is embedding,
            layers=tuple(map(layer.saved_bytes, kinds)),
            mlp_width=mlp_width(config),
            routed_width=_routed_width(config),
            kv_bytes_per_token=kv_bytes_per_token(network),
            context=getattr(config, "max_position_embeddings", None),
            packed=packed,
        )

    @property
    def weight_bytes(self) -> int:
        return self.parameters * self.itemsize


def _routed_width(config: Any) -> int:
    return int((getattr(config, "num_experts_per_tok", None) or 0) * config.hidden_size)


@dataclass(frozen=True)
class _LayerActivations:
    """Counts the bytes of the tensors that autograd saves for one token in a layer of transformers' decoders."""

    config: Any
    itemsize: int
    trains_norms: bool
    head_norms: bool

    def saved_bytes(self, kind: str) -> int:
        mixer = self._delta_rule() if kind == "linear_attention" else self._attention()
        return self._norms() + mixer + self._mlp()

    def _norm(self) -> int:
        """For each element a norm saves its input in float32, and what it scales if its weight is trained."""
        scales_in_float32 = self.config.model_type.startswith(("gemma", "qwen3_5", "qwen3_next"))
        return 4 + self.trains_norms * (4 if scales_in_float32 else self.itemsize)

    def _norms(self) -> int:
        count = 4 if self.config.model_type.startswith(("gemma2", "gemma3")) else 2
        return int((count * self._norm() + 2 * self.itemsize) * self.config.hidden_size)

    def _attention(self) -> int:
        """Counts queries, keys and values repeated for each head, and the output in two layouts."""
        queries, keys = head_widths(self.config)
        return 5 * self.itemsize * queries + self.head_norms * self._norm() * (queries + keys)

    def _delta_rule(self) -> int:
        """Qwen3.5's linear attention in plain torch works in float32, and saves its state at each chunk."""
        config = self.config
        heads, key, value = (
            getattr(config, f"linear_{name}", 0) for name in ("num_value_heads", "key_head_dim", "value_head_dim")
        )
        each_head = 10 * key + 7 * value + 5 * _DELTA_RULE_CHUNK + key * value // _DELTA_RULE_CHUNK
        return heads * (4 * each_head + self.itemsize * (2 * key + 4 * value)) or self._attention()

    def _mlp(self) -> int:
        """Counts the gate before and after its activation, the up projection, and their product."""
        return self.itemsize * (4 * mlp_width(self.config) + 2 * _routed_width(self.config))
