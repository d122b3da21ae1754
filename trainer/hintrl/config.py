"""A run's settings. Their docstrings are the reference in docs/configuration.md."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from hintrl_client.text import is_http_url, without_secrets


def _http_url(url: str) -> str:
    if not is_http_url(url):
        raise ValueError("must be a URL of the form http://HOST:PORT")
    return url


def _with_fields(*fields: str) -> AfterValidator:
    def check(template: str) -> str:
        if missing := [field for field in fields if field not in template]:
            raise ValueError(f"must contain {missing[0]}")
        return template

    return AfterValidator(check)


Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(min_length=1)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Ratio = Literal["plain", "corrected", "conditioned"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


class ModelConfig(Section):
    name: Name
    """A causal language model: a folder, or an id on the Hugging Face hub."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 on a GPU that has it, else float32. Master weights and Adam's state are always float32."""
    share_prefixes: bool = True
    """Pack sequences and compute shared prefixes once, where the model allows it."""


class DataConfig(Section):
    train: Name
    """The training problems."""


class Example(Section):
    question: str
    response: str
    hint: str | None = None


class PromptConfig(Section):
    system: str = "Solve the problem step by step, and put only the final answer in \\boxed{}."
    """The system message. Empty leaves it out."""
    plain: Annotated[str, _with_fields("{question}")] = "{question}"
    """The user's turn."""
    hinted: Annotated[str, _with_fields("{question}", "{hint}")] = "{question}\nHint: {hint}"
    """The user's turn on a retry with a hint."""
    examples: list[Example] = []
    """Worked exchanges before the question, each with `question`, `response` and, optionally, `hint`."""
    chat: bool = True
    """Use the tokenizer's chat template if it has one. Otherwise the prompt is plain text."""
    template_args: dict[str, Any] = {}
    """Arguments of the chat template, such as `enable_thinking = false`."""
    max_tokens: Count = 2048
    """The longest prompt allowed. A longer one is reported, never cut."""


class RolloutConfig(Section):
    prompts: Count = 128
    """Problems in a step."""
    group_size: Annotated[int, Field(ge=2)] = 8
    """Samples of a problem, at each stage."""
    max_tokens: Count = 1024
    """The longest response."""
    temperature: Positive = 0.9
    """For sampling, and for the learner's log-probs."""
    cut_off: Literal["wrong", "mask", "grade"] = "wrong"
    """A response that reaches `max_tokens` counts as wrong, is left out of its group's advantages and loss,
    or is graded as it stands."""
    stop_tokens: list[str] = []
    """Single tokens that end a response, besides the model's own."""
    max_rows: Count = 128
    """Samples that the built-in engine decodes at once."""


class ObjectiveConfig(Section):
    clip_low: Fraction = 0.2
    """The ratio is clipped below at 1 minus this."""
    clip_high: NonNegative = 0.2
    """The ratio is clipped above at 1 plus this."""


class OptimizerConfig(Section):
    lr: NonNegative = 1e-6
    """AdamW's learning rate."""
    updates: Count = 1
    """Disjoint sets of whole groups that a step is cut into. Each is one optimizer step."""
    passes: Count = 1
    """Passes over each step's groups."""
    warmup_steps: Natural = 0
    """The learning rate rises linearly over this many steps."""
    max_grad_norm: NonNegative = 1.0
    """Gradients are clipped to this norm. 0 turns clipping off."""
    weight_decay: NonNegative = 0.0
    """AdamW's weight decay."""
    beta1: Fraction = 0.9
    """Decay of Adam's first moment."""
    beta2: Fraction = 0.999
    """Decay of Adam's second moment."""
    eps: Positive = 1e-8
    """Adam's epsilon."""


class LearnerConfig(Section):
    zero_stage: Literal[0, 1, 2] | None = None
    """DeepSpeed's ZeRO stage. Unset, it is 0 for one float32 rank without offload, and otherwise 2."""
    offload: bool = False
    """Keep the optimizer in the host's memory."""
    micro_batch_tokens: Count = 4096
    """Tokens in one forward pass, counting a shared prefix once. It changes memory, not the update."""
    logit_chunk: Count = 512
    """Tokens whose logits exist at one time."""
    activation_checkpointing: bool = True
    """Compute each layer again in the backward pass: about a third more time, for far less memory."""

    @model_validator(mode="after")
    def _offload_needs_zero(self) -> Self:
        if self.offload and self.zero_stage == 0:
            raise ValueError("offload needs a zero_stage of 1 or more")
        return self


class ServicesConfig(Section):
    reward_url: HttpUrl | None = None
    """The reward service. Unset, the run starts its own."""
    hints_url: HttpUrl | None = None
    """The hint service. Unset, the run starts its own."""
    retry_for: NonNegative = 120
    """Seconds for which a failing service is tried again before the run stops."""


class AuditConfig(Section):
    url: Name | None = None
    """`postgresql://...` or `sqlite:///...`. Unset, the audit is `audit.db` in the run's folder."""


class Config(Section):
    method: str = "hint"
    """`hint`, `grpo` or `retry`."""
    ratio: Ratio = "plain"
    """Which prompts the loss's ratio uses for a hinted group."""
    seed: Natural = 0
    """Decides the order of the data and every sample."""
    output: Name
    """The run's folder."""
    name: Name | None = None
    """The run's name in the audit. Unset, it is the folder's."""
    steps: Count | None = None
    """The run's length in steps."""
    epochs: Positive | None = None
    """The run's length in passes over the data. With neither this nor `steps`, it is one."""
    model: ModelConfig
    data: DataConfig
    prompt: PromptConfig = PromptConfig()
    rollout: RolloutConfig = RolloutConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    learner: LearnerConfig = LearnerConfig()
    services: ServicesConfig = ServicesConfig()
    audit: AuditConfig = AuditConfig()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps is not None and self.epochs is not None:
            raise ValueError("give steps or epochs, not both")
        if self.optimizer.updates > self.rollout.prompts:
            raise ValueError(
                f"optimizer.updates ({self.optimizer.updates}) is more than rollout.prompts "
                f"({self.rollout.prompts}), and an update takes whole groups"
            )
        return self

    @property
    def run_name(self) -> str:
        return self.name or Path(self.output).absolute().name

    def public(self) -> dict[str, Any]:
        """Every setting's value, without the passwords in URLs."""
        values = self.model_dump(mode="json")
        for section in (values["services"], values["audit"]):
            section |= {key: without_secrets(url) for key, url in section.items() if key.endswith("url") and url}
        return values
