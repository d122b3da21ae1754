"""The settings that make up a method. The defaults here are HINT's, and methods.py has those of the others."""

from typing import Annotated, Literal

from pydantic import Field

from hintrl.config.sections import BelowOne, Count, Natural, NonEmptyText, NonNegative, Positive, Section, UpToOne

Ratio = Literal["plain", "corrected", "conditioned"]
Divergence = Literal["fkl", "rkl", "ufkl", "urkl"]
Portion = Annotated[float, Field(gt=0, le=1)]


class GuidanceConfig(Section):
    name: NonEmptyText = "hint"
    """Which prompts are sampled. Unset, it is the method's."""
    cold_start: Natural = 0
    """The number of steps at the start that have no guidance."""
    source: Literal["stored", "attempt", "feedback"] = "stored"
    """hint, distil: the problem's or the store's hint, one that the teacher writes now for a failed response, or what
    the grader said of such a response."""
    rounds: Count = 1
    """retry: the most further groups. It stops at the first that has a right answer."""
    prefixes: Annotated[list[Portion], Field(min_length=1)] = [0.25, 0.5, 0.75]
    """ghpo: the shares of the solution that are tried in turn."""
    prefix: Portion = 0.5
    """questa: the share of the solution in every prompt."""
    late_step: Count | None = None
    """questa: the step from which the share is `late_prefix`."""
    late_prefix: Portion = 0.25
    """questa: the share from `late_step` on."""
    pieces: Count = 10
    """bread: the number of pieces, each of whole sentences, that a solution is split into."""
    remember: Natural = 0
    """ladder: after this many all-wrong plain tries in a row, a problem starts at the hint that worked. 0 is never."""
    recheck: Annotated[int, Field(ge=2)] = 4
    """ladder: such a problem still gets a plain try on one visit in this many."""

    @property
    def distils(self) -> bool:
        """Whether a failed group learns from the first weights under the hint, in place of being sampled again."""
        return self.name == "distil"


class ObjectiveConfig(Section):
    name: NonEmptyText = "grpo"
    """The objective, which gives the defaults of this section and of [imitation]. Unset, it is the method's."""
    loss: Literal["ppo", "gspo", "cispo", "rpg", "rpg-reinforce"] = "ppo"
    """The loss of a sampled token."""
    advantage: Literal["standardised", "centred", "whitened", "maxrl"] = "standardised"
    """The reward minus its group's mean: divided by the group's std, unscaled, whitened over the step's tokens, or
    divided by that mean."""
    baseline: Literal["group", "pooled"] = "group"
    """That mean and std are of the used group, or of all the problem's samples in the step, failed tries included."""
    aggregation: Literal["sequence", "token", "constant"] = "sequence"
    """The mean of the responses' means, the mean over tokens, or the sum / (responses x `rollout.max_tokens`)."""
    clip: bool = True
    """False turns every clip off."""
    clip_low: BelowOne = 0.2
    """The importance ratio is clipped below at 1 minus this."""
    clip_high: NonNegative = 0.2
    """The importance ratio is clipped above at 1 plus this."""
    dual_clip: Annotated[float, Field(gt=1)] | None = None
    """Where the advantage is negative, the ratio is clipped above at this."""
    kl: NonNegative = 0.0
    """The weight of a KL penalty towards the model that the run began with. Each rank then holds a copy of it."""
    divergence: Divergence = "urkl"
    """rpg: the forward or reverse KL to the step's starting policy, normalised or unnormalised."""
    beta: NonNegative = 1e-4
    """rpg: the weight of `divergence`."""
    entropy_bonus: NonNegative = 0.0
    """The weight of a bonus for the exact entropy over the vocabulary."""
    affinity_power: NonNegative = 0.0
    """A guided group's loss is multiplied by its Affinity to this power."""
    distil_mix: UpToOne = 0.0
    """distil: 0 is KL(teacher || policy), 1 is the reverse, and between them it is a Jensen-Shannon divergence."""
    distil_weight: Positive = 1.0
    """distil: the weight of that divergence."""
    shaping: Positive = 0.1
    """luffy: a teacher's token in a group has the loss -A p / (p + this)."""
    filter: Literal["none", "drop", "refill"] = "none"
    """Groups that are all right or all wrong are kept, dropped, or dropped and replaced from further batches."""
    draws: Count = 10
    """refill: the most batches that a step samples."""
    overlong: UpToOne = 0.0
    """Over this last share of `rollout.max_tokens`, a penalty for length grows from 0 to 1."""
    tis: bool | None = None
    """Truncated importance sampling: weigh unguided tokens by min(learner / sampler, 2). Unset, staleness decides."""


class ImitationConfig(Section):
    share: BelowOne = 0.0
    """The share of a step's responses that are reference solutions outside any group, added to the sampled ones."""
    weight: UpToOne = 0.0
    """The weight of the solutions' loss. The groups' loss has 1 minus this."""
    phi: bool = False
    """Weigh each token of a solution by p (1 - p), with p its probability."""
    final_weight: UpToOne | None = None
    """The weight moves to this along a cosine."""
    decay_steps: Count = 200
    """The cosine's length in steps."""
    warmup_steps: Natural = 0
    """Before the cosine, the weight rises linearly over this many steps."""
