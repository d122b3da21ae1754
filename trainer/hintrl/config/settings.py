"""A run's settings. Their docstrings are the reference in docs/configuration.md."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from hintrl.config import combinations
from hintrl.config.data_settings import DataConfig, ReaderConfig
from hintrl.config.method_settings import GuidanceConfig, ImitationConfig, ObjectiveConfig, Ratio
from hintrl.config.methods import method_defaults
from hintrl.config.prompt_settings import PromptConfig
from hintrl.config.reward_settings import RewardConfig
from hintrl.config.sections import BelowOne, Count, Natural, NonEmptyText, NonNegative, Positive, Section
from hintrl_client import AsyncInferenceClient
from hintrl_client.redaction import without_secret_flags, without_secrets
from hintrl_client.text import is_http_url
from hintrl_client.wire import Extraction
from hintrl_engine.model_source import ModelSource, model_of_run


def _check_http_url(url: str) -> str:
    if not is_http_url(url):
        raise ValueError("must be a URL of the form http://HOST:PORT")
    return url


def _check_command(command: str) -> str:
    shlex.split(command)  # raises ValueError for an open quote
    return command


def _check_replica(gpus: str) -> str:
    if gpus != TRAINER_GPU and TRAINER_GPU in gpus.split(","):
        raise ValueError(f'must have "{TRAINER_GPU}" as an entry of its own')
    return gpus


TRAINER_GPU = "trainer"
MAX_STALENESS = 64
MAX_GROUPS = AsyncInferenceClient.connections
_LORA_LR = 1e-5

HttpUrl = Annotated[str, AfterValidator(_check_http_url)]


class ModelConfig(Section):
    name: NonEmptyText
    """A causal language model: its folder, the folder of a finished run, or an id on the Hugging Face hub."""
    revision: NonEmptyText | None = None
    """A branch, tag or commit of a model on the hub. Unset, it is `main`."""
    trust_remote_code: bool = False
    """Run the Python code that comes with the model. Pin `revision` to a commit whose code you have read."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 on a GPU that has it, else float32. Master weights and Adam's state are always float32."""
    share_prefixes: bool = True
    """Pack sequences and compute shared prefixes once, where the model allows it."""

    @property
    def source(self) -> ModelSource:
        return ModelSource(model_of_run(self.name), self.revision, self.trust_remote_code)


class RolloutConfig(Section):
    prompts: Count = 128
    """Problems in a step."""
    group_size: Annotated[int, Field(ge=2)] = 8
    """Samples of a problem, at each stage."""
    max_tokens: Count = 1024
    """The longest response."""
    temperature: Positive = 0.9
    """The temperature for sampling, and for the learner's log-probs."""
    cut_off: Literal["wrong", "mask", "grade"] = "wrong"
    """A response that reaches `max_tokens` counts as wrong, is left out of its group's advantages and loss,
    or is graded as it stands."""
    stop_tokens: list[str] = []
    """Single tokens that end a response, besides the model's own."""
    max_rows: Count = 128
    """Samples that the built-in engine decodes at once."""
    cache_tokens: Count | None = None
    """The built-in engine's KV cache budget, in tokens. Unset, the cache may take half of free memory."""
    cuda_graphs: bool = False
    """The built-in engine decodes on a static KV cache, for CUDA graphs. Their replay has never run on a GPU."""
    streaming: bool = False
    """The learner works on finished groups while others are still sampled. The update is the same, but the order of its
    sums depends on timing, so a repeated or resumed run agrees only to rounding."""
    staleness: Annotated[int, Field(ge=0, le=MAX_STALENESS, examples=[0, 1, 4])] = 0
    """The sampler works up to this many steps ahead of the learner, so a sample may be that many steps old."""
    partial_rollouts: bool | None = None
    """A weight sync interrupts the responses in progress, which go on under the new weights. Otherwise it waits for
    them, and every batch is exactly `staleness` steps old. Unset, it is on for a staleness above 1."""
    max_groups: Annotated[int, Field(ge=1, le=MAX_GROUPS)] | None = None
    """With partial rollouts, the groups at the sampler at once. Unset, it is `prompts`. Raise it if vLLM's batches are
    not full. Those beyond a full batch only make a retry wait longer."""

    @property
    def is_partial(self) -> bool:
        return self.staleness > 1 if self.partial_rollouts is None else self.partial_rollouts

    @property
    def groups_at_sampler(self) -> int:
        return self.max_groups or min(self.prompts, MAX_GROUPS)

    @property
    def overlapping_setting(self) -> str | None:
        """The name of the setting, if any, under which the sampler and the learner work at the same time."""
        return "rollout.staleness" if self.staleness else "rollout.streaming" if self.streaming else None


class OptimizerConfig(Section):
    lr: NonNegative = 1e-6
    """AdamW's learning rate. With LoRA the default is 1e-5."""
    updates: Count = 1
    """Mini-batches in a step, each of whole groups and one optimizer update. The rpg objectives default to 16."""
    passes: Count = 1
    """Passes over each step's mini-batches (PPO epochs)."""
    warmup_steps: Natural = 0
    """The learning rate rises linearly over this many steps."""
    schedule: Literal["constant", "cosine", "linear"] = "constant"
    """How the learning rate falls from the end of the warm-up to the end of the run."""
    min_lr_ratio: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of `lr` to which a cosine or linear schedule falls."""
    max_grad_norm: NonNegative = 1.0
    """Gradients are clipped to this norm. 0 turns clipping off."""
    weight_decay: NonNegative = 0.0
    """AdamW's weight decay."""
    beta1: BelowOne = 0.9
    """Decay of Adam's first moment."""
    beta2: BelowOne = 0.999
    """Decay of Adam's second moment."""
    eps: Positive = 1e-8
    """Adam's epsilon."""


class LearnerConfig(Section):
    zero_stage: Literal[0, 1, 2, 3] | None = None
    """DeepSpeed's ZeRO stage. Unset, it is 0 for one float32 rank without offload, and otherwise 2."""
    offload: bool = False
    """Keep the optimizer in the host's memory."""
    micro_batch_tokens: Count | None = None
    """Tokens in a micro-batch, counting a shared prefix once. Gradients are accumulated, so it changes memory and not
    the update. Unset, it follows free memory."""
    logit_chunk: Count = 512
    """The number of tokens whose logits are computed at a time."""
    activation_checkpointing: bool = True
    """Compute each layer again in the backward pass: about a third more time, for far less memory."""

    @model_validator(mode="after")
    def _offload_needs_zero(self) -> Self:
        if self.offload and self.zero_stage == 0:
            raise ValueError("offload needs a zero_stage of 1 or more")
        return self


class LoraConfig(Section):
    rank: Natural = 0
    """Train a LoRA adapter of this rank. 0 trains all weights."""
    alpha: Count = 32
    """The adapter's output is scaled by alpha / rank."""
    targets: list[NonEmptyText] = []
    """The layers to adapt, such as `q_proj`. Empty is every linear layer of the text model but the head."""


class CheckpointConfig(Section):
    every: Natural = 0
    """Steps between checkpoints. 0 goes by time alone."""
    minutes: NonNegative = 30
    """A step that ends this long after the last checkpoint is saved too. 0 goes by steps alone."""
    keep: Count = 2
    """The newest checkpoints to keep."""
    final: bool = True
    """Save the last step, so that the run can be given more steps later."""
    time_limit: Positive | None = None
    """Minutes after which the run saves and exits with status 75. It always takes one step first."""


class VllmConfig(Section):
    replicas: list[Annotated[str, Field(pattern=r"^(cpu|[\w-]+(,[\w-]+)*)$"), AfterValidator(_check_replica)]] = []
    """vLLM servers for the run to start, by their GPUs: `["6", "7"]` is two, and `["6,7"]` is one on two GPUs.
    Numbers are the machine's own, whatever CUDA_VISIBLE_DEVICES says. `["trainer"]` is one on each GPU that trains."""
    command: Annotated[NonEmptyText, AfterValidator(_check_command)] = Field(default="vllm serve", repr=False)
    """The command that starts a server. The model and the flags that training needs are added."""
    args: list[str] = Field(default=[], repr=False)
    """More flags for `command`, which override the added ones."""
    sleep: bool | None = None
    """Put vLLM to sleep during updates. Unset, that is done if one of `replicas` shares a GPU with the trainer."""


class EvalConfig(Section):
    every: Natural | None = None
    """Steps between evaluations, besides those before the first and after the last. 0 is never."""
    samples: Count | None = None
    """Samples of each problem. Unset, it is 32 for AIME and otherwise 1."""
    limit: Count | None = None
    """Use this many problems of each set: a random choice, and always the same one."""
    max_tokens: Count | None = None
    """The longest response. Unset, it is `rollout.max_tokens`."""
    temperature: NonNegative | None = None
    """0 is greedy. Unset, it is 0 for one sample and 0.6 for several."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Sample among the fewest likeliest tokens that have this much probability. Training always uses all tokens."""
    top_k: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Sample among this many likeliest tokens, before `top_p`. 0 is all."""
    extraction: Extraction = "boxed"
    """`math_verify` also accepts unboxed answers, as many published scores do."""


class ServicesConfig(Section):
    reward_url: HttpUrl | None = Field(default=None, repr=False)
    """The reward service. Unset, the run starts its own."""
    hints_url: HttpUrl | None = Field(default=None, repr=False)
    """The hint service. Unset, the run starts its own."""
    inference_url: HttpUrl | None = Field(default=None, repr=False)
    """The inference service. With neither this nor `vllm.replicas`, the built-in engine samples."""
    weights_dir: NonEmptyText | None = None
    """The inference service's HINTRL_SHARED_DIR, as the trainer sees it. Unset, weights are uploaded."""
    retry_for: NonNegative = 300
    """Seconds for which a service or database that fails or hangs is waited for before the run stops."""


class AuditConfig(Section):
    url: NonEmptyText | None = Field(default=None, repr=False)
    """`postgresql://...` or `sqlite:///...`. Unset, the audit is `audit.db` in the run's folder."""
    tokens: bool = True
    """Keep token ids and log-probs, at 6 to 12 bytes a token. Verifying Affinity and colouring tokens need them."""


class TrackingConfig(Section):
    tensorboard: bool = False
    """Also write the metrics to `tensorboard/` in the run's folder. It needs the `tensorboard` extra."""
    wandb: NonEmptyText | None = None
    """Also send them to this Weights & Biases project, as `NAME` or `ENTITY/NAME`. It needs the `wandb` extra."""


class TaskConfig(Section):
    """The settings that say how a task's rows are read, asked and graded, for the commands that sample no policy."""

    data: ReaderConfig = ReaderConfig()
    prompt: PromptConfig = PromptConfig()
    reward: RewardConfig = RewardConfig()
    services: ServicesConfig = ServicesConfig()


class SamplingConfig(Section):
    """The settings for sampling a model and scoring it, which are all that `hintrl eval` needs."""

    seed: Natural = 0
    """Decides the order of the data and every sample."""
    model: ModelConfig
    prompt: PromptConfig = PromptConfig()
    rollout: RolloutConfig = RolloutConfig()
    reward: RewardConfig = RewardConfig()
    eval: EvalConfig = EvalConfig()
    services: ServicesConfig = ServicesConfig()
    vllm: VllmConfig = VllmConfig()

    @property
    def samples_remotely(self) -> bool:
        return bool(self.services.inference_url or self.vllm.replicas)

    @property
    def eval_max_tokens(self) -> int:
        return self.eval.max_tokens or self.rollout.max_tokens

    @property
    def longest_response(self) -> int:
        """The most tokens that a response may have, in training or in an evaluation."""
        return max(self.rollout.max_tokens, self.eval_max_tokens)

    @model_validator(mode="after")
    def _check_sampler(self) -> Self:
        if self.services.inference_url and self.vllm.replicas:
            raise ValueError("give services.inference_url or vllm.replicas, not both")
        temperatures = (self.rollout.temperature, self.eval.temperature or 1)
        if self.samples_remotely and not all(0.01 <= temperature <= 2 for temperature in temperatures):
            raise ValueError("the inference service takes temperatures from 0.01 to 2")
        return self

    def public(self) -> dict[str, Any]:
        """Returns every setting's value, without the passwords in URLs and the keys in vLLM's flags."""
        values = self.model_dump(mode="json")
        for section in (values["services"], values.get("audit", {})):
            section |= {key: without_secrets(url) for key, url in section.items() if key.endswith("url") and url}
        vllm = values["vllm"]
        vllm["command"] = shlex.join(without_secret_flags(shlex.split(vllm["command"])))
        vllm["args"] = without_secret_flags(vllm["args"])
        return values


class Config(SamplingConfig):
    method: str = "hint"
    """One of `hintrl methods`. It gives the defaults of `ratio`, [guidance], [objective] and [imitation]."""
    ratio: Ratio = "plain"
    """Which prompts the importance ratio uses for a guided group."""
    output: NonEmptyText
    """The run's folder."""
    name: NonEmptyText | None = None
    """The run's name in the audit. Unset, it is the folder's."""
    arm: NonEmptyText | None = None
    """A label for `hintrl runs compare --by arm`. A sweep gives each run that of its `--arm`."""
    steps: Count | None = None
    """The run's length in steps."""
    epochs: Positive | None = None
    """The run's length in passes over the data. With neither this nor `steps`, it is one."""
    data: DataConfig
    guidance: GuidanceConfig = GuidanceConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    imitation: ImitationConfig = ImitationConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    learner: LearnerConfig = LearnerConfig()
    lora: LoraConfig = LoraConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    audit: AuditConfig = AuditConfig()
    tracking: TrackingConfig = TrackingConfig()

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, given: Any) -> Any:
        """Fills in the defaults that depend on other settings."""
        values = {key: dict(value) if isinstance(value, dict) else value for key, value in given.items()}

        def read(section: str, name: str) -> Any:
            return table.get(name) if isinstance(table := values.get(section), dict) else None

        defaults = method_defaults(values.get("method", "hint"), read("guidance", "name"), read("objective", "name"))
        if read("lora", "rank"):
            defaults["optimizer.lr"] = _LORA_LR
        if "optimizer.updates" in defaults and isinstance(prompts := read("rollout", "prompts"), int):
            defaults["optimizer.updates"] = max(1, min(defaults["optimizer.updates"], prompts))
        for key, value in defaults.items():
            section, _, name = key.rpartition(".")
            if isinstance(table := values.setdefault(section, {}) if section else values, dict):
                table.setdefault(name, value)
        return values

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.steps is not None and self.epochs is not None:
            raise ValueError("give steps or epochs, not both")
        if (setting := self.rollout.overlapping_setting) and (not self.samples_remotely or self.vllm.sleep):
            raise ValueError(f"{setting} needs a sampler that works during the update: vLLM, on GPUs of its own")
        if self.rollout.partial_rollouts and not self.rollout.staleness:
            raise ValueError("rollout.partial_rollouts needs a rollout.staleness, or no sync meets a response")
        if self.eval.every and not (self.data.eval or self.data.holdout):
            raise ValueError("eval.every needs something to evaluate on: set data.eval or data.holdout")
        if self.optimizer.updates > self.rollout.prompts:
            raise ValueError(
                f"optimizer.updates ({self.optimizer.updates}) is more than rollout.prompts "
                f"({self.rollout.prompts}), and an update takes whole groups"
            )
        combinations.check(self.method, self.guidance, self.objective, self.imitation)
        return self

    @property
    def run_name(self) -> str:
        return self.name or Path(self.output).absolute().name
