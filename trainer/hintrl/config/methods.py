"""The table of methods. A method pairs a guidance, which decides what is sampled, with an objective.

These rows are data. A guidance's coroutine is in `rollout/guidance.py`, and a loss's function in `objectives/`.
The rest of the trainer reads the settings that a method stands for, never its name.
"""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Defaults = Mapping[str, Any]
"""Settings' values, by dotted key."""
Needs = Literal["hints", "prefixes", "solutions"] | None
"""A guidance's data, which is checked before weights load. Prefixes are solutions that only go in prompts."""
Retries = Literal["never", "rounds", "while wrong", "search"]


@dataclass(frozen=True)
class GuidanceSpec:
    about: str
    needs: Needs = None
    reads: str = ""
    """The settings of [guidance] that it uses, separated by spaces. Setting any other is an error."""
    defaults: Defaults = field(default_factory=dict)
    retries: Retries = "never"
    """When a stage may follow another. `hintrl runs verify` checks a run's rows against it."""


@dataclass(frozen=True)
class ObjectiveSpec:
    about: str
    defaults: Defaults


@dataclass(frozen=True)
class Method:
    guidance: str
    objective: str


_CONDITIONED = {"ratio": "conditioned"}

GUIDANCES = {
    "none": GuidanceSpec("the plain prompt, once"),
    "retry": GuidanceSpec("if all wrong, the plain prompt again", reads="cold_start rounds", retries="rounds"),
    "hint": GuidanceSpec(
        "if all wrong, again with the hint", needs="hints", reads="cold_start source", retries="rounds"
    ),
    "distil": GuidanceSpec(
        "if all wrong, towards the first weights with the hint", needs="hints", reads="cold_start source"
    ),
    "ladder": GuidanceSpec(
        "while all wrong, again with the next hint",
        needs="hints",
        reads="cold_start remember recheck",
        retries="while wrong",
    ),
    "ghpo": GuidanceSpec(
        "while all wrong, again with more of the solution",
        needs="prefixes",
        reads="cold_start prefixes",
        defaults=_CONDITIONED,
        retries="while wrong",
    ),
    "questa": GuidanceSpec(
        "always with half of the solution",
        needs="prefixes",
        reads="cold_start prefix late_step late_prefix",
        defaults=_CONDITIONED,
    ),
    "bread": GuidanceSpec(
        "if all wrong, a search for the solution's best prefix",
        needs="prefixes",
        reads="cold_start pieces",
        defaults=_CONDITIONED,
        retries="search",
    ),
    "luffy": GuidanceSpec("the solution is one of each group", needs="solutions", reads="cold_start"),
    "sft": GuidanceSpec("the solution, and no sampling", needs="solutions"),
}


def _objective(about: str, more: Defaults | None = None, **settings: Any) -> ObjectiveSpec:
    return ObjectiveSpec(about, {f"objective.{name}": value for name, value in settings.items()} | dict(more or {}))


_DAPO: dict[str, Any] = {
    "aggregation": "token",
    "clip_high": 0.28,
    "dual_clip": 10.0,
    "filter": "refill",
    "overlong": 0.2,
}
_DIVERGENCES = {"fkl": "forward", "rkl": "reverse", "ufkl": "unnormalised forward", "urkl": "unnormalised reverse"}

OBJECTIVES = {
    "grpo": _objective("PPO, averaged over each response"),
    "pooled": _objective("grpo, with the failed tries in the baseline", baseline="pooled"),
    "maxrl": _objective("grpo, with advantages divided by the mean reward", advantage="maxrl"),
    "aapo": _objective("grpo, with guided groups weighed by their Affinity", affinity_power=1.0),
    "ghpo": _objective("PPO, averaged over tokens", aggregation="token"),
    "questa": _objective("grpo without the groups that are all right or all wrong", filter="drop"),
    "luffy": _objective(
        "unclipped, with an entropy bonus", advantage="centred", aggregation="constant", clip=False, entropy_bonus=1e-3
    ),
    "sft": _objective("the solution's log-likelihood", {"imitation.weight": 1.0}),
    "chord": _objective(
        "grpo, and solutions weighed by p (1 - p)",
        {"imitation.share": 0.2, "imitation.weight": 0.1, "imitation.phi": True},
    ),
    "chord-mu": _objective(
        "grpo, and solutions with a falling weight",
        {"imitation.share": 0.2, "imitation.weight": 0.9, "imitation.final_weight": 0.05},
    ),
    "dapo": _objective("a higher clip, refilled batches and a length penalty", **_DAPO),
    "dr-grpo": _objective("PPO that divides by neither std nor length", advantage="centred", aggregation="constant"),
    "gspo": _objective("PPO on each response's mean ratio", loss="gspo", clip_low=3e-4, clip_high=4e-4),
    "cispo": _objective("REINFORCE with a clipped weight", loss="cispo", aggregation="token"),
} | {
    f"{loss}-{divergence}": _objective(
        f"dapo with the {words} KL, {form}",
        {"optimizer.updates": 16},
        **_DAPO | {"loss": loss, "divergence": divergence, "advantage": "whitened"},
    )
    for loss, form in (("rpg", "differentiable"), ("rpg-reinforce", "as REINFORCE"))
    for divergence, words in _DIVERGENCES.items()
}

METHODS = {
    "hint": Method("hint", "grpo"),
    "hint-pooled": Method("hint", "pooled"),
    "hint-distil": Method("distil", "grpo"),
    "hint-aapo": Method("hint", "aapo"),
    "grpo": Method("none", "grpo"),
    "retry": Method("retry", "grpo"),
    "maxrl": Method("none", "maxrl"),
    "sft": Method("sft", "sft"),
    "luffy": Method("luffy", "luffy"),
    "chord": Method("none", "chord"),
    "chord-mu": Method("none", "chord-mu"),
    "ghpo": Method("ghpo", "ghpo"),
    "questa": Method("questa", "questa"),
    "bread": Method("bread", "grpo"),
    "dapo": Method("none", "dapo"),
    "dr-grpo": Method("none", "dr-grpo"),
    "gspo": Method("none", "gspo"),
    "cispo": Method("none", "cispo"),
} | {name: Method("none", name) for name in OBJECTIVES if name.startswith("rpg")}


def _find(kind: str, name: object, table: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in table:
        nearest = difflib.get_close_matches(str(name).lower(), table, 1, 0)[0]
        raise ValueError(f"unknown {kind} {name!r}; did you mean {nearest}? `hintrl methods` lists them.")
    return table[name]


def method_defaults(method: object, guidance: object = None, objective: object = None) -> dict[str, Any]:
    """Returns the settings that a method stands for. `guidance` or `objective` replaces that half of it."""
    pair = _find("method", method, METHODS)
    guidance = pair.guidance if guidance is None else guidance
    objective = pair.objective if objective is None else objective
    return {
        "guidance.name": guidance,
        "objective.name": objective,
        **_find("guidance", guidance, GUIDANCES).defaults,
        **_find("objective", objective, OBJECTIVES).defaults,
    }
