"""Warns of settings that are valid, and that nothing will read.

They are not refused, since one config serves several methods, machines and commands.
"""

import logging
import os
from collections.abc import Container, Iterable, Iterator, Sequence

from hintrl.config.methods import GUIDANCES
from hintrl.config.settings import Config, EvalConfig, SamplingConfig

log = logging.getLogger(__name__)

Unread = Iterator[tuple[str, str]]
"""Pairs of keys, separated by spaces, and the reason that nothing reads them."""

_OVERLAPPING = ("rollout.streaming", "rollout.staleness", "rollout.partial_rollouts", "rollout.max_groups")
_NOT_FOR_EVAL = {
    "rollout.temperature": "use --temperature",
    "rollout.group_size": "use --samples",
    "rollout.prompts": "use --limit",
    "rollout.cut_off": "a cut-off response is graded as it stands",
    **dict.fromkeys(_OVERLAPPING, "nothing is trained"),
    "reward.bonus": "bonuses shape only the advantage, and nothing is trained",
    "eval.every": "nothing is trained",
    "vllm.sleep": "nothing is trained",
    "prompt.prefixed": "an evaluation has no guidance",
    "services.hints_url": "an evaluation has no hints",
    "services.weights_dir": "the weights are uploaded",
}
_NOT_FOR_PROBES = dict.fromkeys(
    [
        *("lora", "checkpoint", "tracking", "eval", "imitation", *_OVERLAPPING, "vllm.sleep"),
        *("learner.zero_stage", "learner.offload", "services.weights_dir", "optimizer.lr", "optimizer.warmup_steps"),
        *("optimizer.max_grad_norm", "optimizer.weight_decay", "optimizer.beta1", "optimizer.beta2", "optimizer.eps"),
        *("optimizer.schedule", "optimizer.min_lr_ratio"),
    ],
    "nothing is trained",
)


def warn_of_changed(config: SamplingConfig, unread: Iterable[tuple[str, str]]) -> None:
    """Warns of those among the unread settings that do not have their default values."""
    for keys, reason in unread:
        for key in keys.split():
            section, _, name = key.rpartition(".")
            settings = getattr(config, section) if section else config
            if getattr(settings, name) != type(settings).model_fields[name].default:
                log.warning("%s does nothing: %s", key, reason)


def in_sampling(config: SamplingConfig) -> Unread:
    if os.path.isdir(config.model.name):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
        yield "model.revision", "the model is a folder"
    if config.samples_remotely:
        yield "rollout.max_rows rollout.cache_tokens rollout.cuda_graphs", "it is for the trainer's own engine"
    else:
        yield "vllm.sleep", "no vLLM samples"
    if not config.vllm.replicas:
        yield "vllm.command vllm.args", "vllm.replicas is empty"
    if not config.services.inference_url:
        yield "services.weights_dir", "services.inference_url is unset"


def in_prompts(*, dated: bool) -> Unread:
    if not dated:
        yield "prompt.date", "no chat template here writes the date"


def in_grading(config: SamplingConfig, *, has_function: bool) -> Unread:
    if has_function:
        yield "eval.extraction services.reward_url", "the reward is your own function"
    elif not config.reward.bonus:
        yield "reward.timeout reward.concurrency", "there is neither a reward.function nor a bonus"


def in_training(config: Config, steps: int, replaced: Container[str]) -> Unread:
    """`replaced` names the method's parts that the user's own functions replace."""
    if not config.lora.rank:
        yield "lora.alpha lora.targets", "lora.rank is 0, so all weights are trained"
    if config.optimizer.schedule == "constant":
        yield "optimizer.min_lr_ratio", "optimizer.schedule is constant"
    elif config.optimizer.warmup_steps >= steps:
        yield "optimizer.schedule optimizer.min_lr_ratio", f"the warm-up covers all {steps} steps"
    if not config.data.holdout:
        yield "data.holdout_seed", "data.holdout is 0"
    if not (config.data.eval or config.data.holdout):
        keys = " ".join(f"eval.{name}" for name in EvalConfig.model_fields if name not in ("every", "max_tokens"))
        yield keys, "the run has neither data.eval nor data.holdout"
    yield from in_grading(config, has_function="reward" in replaced or bool(config.reward.function))
    if config.guidance.name == "sft":
        yield "reward.bonus rollout.streaming", "sft samples nothing"
    if not config.rollout.is_partial:
        yield "rollout.max_groups", "without partial rollouts, one batch is sampled at a time"
    if config.rollout.staleness and not config.rollout.is_partial:
        yield "rollout.streaming", "without partial rollouts, a stale batch is whole before its step begins"
    elif config.objective.advantage == "whitened":
        yield "rollout.streaming", "a whitened advantage needs the whole batch first"
    if "guidance" in replaced:
        return
    guidance, needs = config.guidance, GUIDANCES[config.guidance.name].needs
    if needs not in ("hints", "prefixes") or guidance.distils:
        yield "ratio", f"the guidance {guidance.name} puts nothing in the sampler's prompt"
    if GUIDANCES[guidance.name].retries == "never":
        yield "objective.baseline", f"the guidance {guidance.name} samples one group for each problem"
    if needs != "hints" and not any(example.hint for example in config.prompt.examples):
        yield "prompt.hinted", f"the guidance {guidance.name} gives no hints"
    if needs != "prefixes":
        yield "prompt.prefixed", f"the guidance {guidance.name} gives no prefixes"
    if (guidance.late_step or 0) > steps:
        yield "guidance.late_step", f"the run has only {steps} steps"


def warn_of_eval_overrides(config: SamplingConfig, overrides: Sequence[str]) -> None:
    """Only overrides count: the config is also a run's."""
    unread = dict(_NOT_FOR_EVAL)
    if config.eval.max_tokens:
        unread["rollout.max_tokens"] = "eval.max_tokens is set; use --max-tokens"
    if config.services.inference_url:
        unread |= dict.fromkeys(["model.precision", "model.share_prefixes"], "the inference service has its own")
    if not any(example.hint for example in config.prompt.examples):
        unread["prompt.hinted"] = "an evaluation has no hints"
    _warn_of_overrides(overrides, unread)


def warn_of_sample_overrides(overrides: Sequence[str]) -> None:
    ungraded = ["reward", "eval.extraction", "eval.limit", "rollout.prompts", "rollout.cut_off", "services.reward_url"]
    _warn_of_overrides(overrides, _NOT_FOR_EVAL | dict.fromkeys(ungraded, "only your questions are sampled, ungraded"))


def warn_of_probe_overrides(overrides: Sequence[str]) -> None:
    _warn_of_overrides(overrides, _NOT_FOR_PROBES)
    for key in {"method", "guidance.name"}.intersection(overridden_keys(overrides)):
        log.warning("--set %s does not choose what is sampled here: hard problems are always tried with hints", key)


def overridden_keys(overrides: Sequence[str]) -> list[str]:
    return [override.partition("=")[0].strip() for override in overrides]


def _warn_of_overrides(overrides: Sequence[str], unread: dict[str, str]) -> None:
    for key in overridden_keys(overrides):
        if reason := unread.get(key) or unread.get(key.partition(".")[0]) or unread.get(key.rsplit(".", 2)[0]):
            log.warning("--set %s does nothing here: %s", key, reason)
