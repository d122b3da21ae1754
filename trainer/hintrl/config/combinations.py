"""Refuses the combinations of guidance and objective that make no sense, and settings that nothing would read."""

from collections.abc import Iterator

from hintrl.config.method_settings import GuidanceConfig, ImitationConfig, ObjectiveConfig
from hintrl.config.methods import GUIDANCES, method_defaults


def check(method: str, guidance: GuidanceConfig, objective: ObjectiveConfig, imitation: ImitationConfig) -> None:
    """Raises a ValueError for the first contradiction, or for a setting that was changed and would do nothing."""
    if contradiction := next(_contradictions(guidance, objective, imitation), None):
        raise ValueError(contradiction)
    expected = method_defaults(method, guidance.name, objective.name)
    for section, names, reason in _unused_settings(guidance, objective, imitation):
        settings = {"guidance": guidance, "objective": objective, "imitation": imitation}[section]
        for name in names.split():
            if getattr(settings, name) != expected.get(f"{section}.{name}", type(settings).model_fields[name].default):
                raise ValueError(f"{section}.{name} would do nothing: {reason}")


def _contradictions(guidance: GuidanceConfig, objective: ObjectiveConfig, imitation: ImitationConfig) -> Iterator[str]:
    if guidance.name == "sft" and objective.name != "sft":
        yield (
            f"the guidance sft samples nothing, so the objective {objective.name} has no rewards to learn from. "
            "To mix solutions with samples, use the objective chord or the guidance luffy."
        )
    if objective.name == "sft" and guidance.name != "sft":
        yield f"the objective sft only imitates solutions, so what the guidance {guidance.name} samples would be wasted"
    if objective.affinity_power and (GUIDANCES[guidance.name].needs is None or guidance.distils):
        yield f"objective.affinity_power weighs guided groups, and the guidance {guidance.name} has none"
    if guidance.name != "sft" and bool(imitation.share) != bool(imitation.weight or imitation.final_weight):
        yield "imitation.share adds solutions to a step and imitation.weight gives them a loss: set both or neither"
    if guidance.distils and objective.filter != "none":
        yield "the guidance distil learns from all-wrong groups, and objective.filter would drop them all"
    if objective.advantage == "maxrl" and objective.overlong:
        yield "the advantage maxrl takes no negative reward, which objective.overlong would bring about"
    if guidance.prefixes != sorted(set(guidance.prefixes)):
        yield "guidance.prefixes must rise"


def _unused_settings(
    guidance: GuidanceConfig, objective: ObjectiveConfig, imitation: ImitationConfig
) -> Iterator[tuple[str, str, str]]:
    """Yields a section, the names in it that nothing would read, and the reason."""
    reads = {"name", *GUIDANCES[guidance.name].reads.split()}
    others = " ".join(name for name in GuidanceConfig.model_fields if name not in reads)
    yield "guidance", others, f"the guidance {guidance.name} does not read it"
    if guidance.late_step is None:
        yield "guidance", "late_prefix", "guidance.late_step is unset"
    if not guidance.remember:
        yield "guidance", "recheck", "guidance.remember is 0"
    if guidance.name == "sft":
        yield "objective", " ".join(ObjectiveConfig.model_fields), "sft samples nothing"
        yield "imitation", "share", "sft samples nothing"
    elif not imitation.share:
        yield "imitation", " ".join(ImitationConfig.model_fields), "imitation.share is 0"
    if imitation.final_weight is None:
        yield "imitation", "decay_steps", "imitation.final_weight is unset"
    if not objective.clip:
        yield "objective", "clip_low clip_high dual_clip", "objective.clip is false"
    if objective.loss == "cispo":
        yield "objective", "clip_low dual_clip", "the loss cispo clips only from above"
    if not objective.loss.startswith("rpg"):
        yield "objective", "divergence beta", "it is for the rpg losses. The penalty of the others is objective.kl"
    if objective.filter != "refill":
        yield "objective", "draws", "objective.filter is not `refill`"
    if not guidance.distils:
        yield "objective", "distil_mix distil_weight", "only the guidance distil has a teacher's distribution"
    if guidance.name != "luffy":
        yield "objective", "shaping", "only the guidance luffy puts a teacher's tokens in a group"
