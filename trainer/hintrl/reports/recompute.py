"""Recomputes a step's derived values from its stored rollouts, and names the rows that differ."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from operator import attrgetter

from hintrl.audit.arrays import unpack_logprobs
from hintrl.audit.rows import GroupRows, Row, StepRows
from hintrl.audit.seal import group_name
from hintrl.config.methods import GUIDANCES
from hintrl.config.settings import Config
from hintrl.metrics.report import GroupReport, UpdateReport
from hintrl.metrics.sources import BY_FILE, BY_KIND, accuracies
from hintrl.metrics.step import BY_BONUS, lag_metrics, step_metrics
from hintrl.records.group import Group
from hintrl.reports.stored import as_group
from hintrl.rollout.advantages import is_informative, with_advantages
from hintrl.rollout.bonuses import weighted_sum

RowFault = tuple[str, str]
"""A row's name, and what is wrong with it."""

_FROM_ROWS = "reward reward_used valid_fraction hint_rate rescue_rate cut_off_rate unboxed_rate length tokens".split()
_FROM_TOKENS = [name + part for name in ("entropy", "eur", "uc", "affinity") for part in ("", "_guided", "_plain")]


def differs(name: str, column: str, stored: float | None, expected: float | None) -> Iterator[RowFault]:
    if stored is None or expected is None:
        same = stored is expected
    else:
        same = math.isclose(stored, expected, rel_tol=1e-5, abs_tol=1e-6)
    if not same:
        yield name, f"{column} is {stored}, and should be {expected}"


def _name(group: Group, sample: int | None = None) -> str:
    place = group_name(vars(group))
    return f"rollout_groups: {place}" if sample is None else f"rollouts: {place}, sample {sample}"


def _stages(step: int, stages: Sequence[Group], config: Config, had_hint: set[tuple[str, str]]) -> Iterator[RowFault]:
    """Checks one slot's groups against its guidance's rule for retries."""
    first, guidance = stages[0], GUIDANCES[config.guidance.name]
    retries = guidance.retries if step > config.guidance.cold_start and not first.demonstration else "never"
    if first.retry and not config.guidance.remember:
        yield _name(first), f"its label {first.guidance} counts it as a retry, and no try came before it"
    for earlier, later in pairwise(stages):
        if retries == "never" or (retries == "rounds" and later.stage > 1 + config.guidance.rounds):
            yield _name(later), f"the guidance {config.guidance.name} has no such retry"
        elif not (earlier.all_wrong or (retries == "search" and earlier.stage > 1 and earlier.all_right)):
            yield _name(later), "it is a retry of a group that had a right answer"
        if earlier.used:
            yield _name(earlier), "it is used, though a retry replaced it"
        if (later.hint is None) != (guidance.needs is None):
            yield _name(later), "it is a retry with a hint" if later.hint else "it is a retry without its hint"
    # Of repeated rows, one may have a hint and another none.
    has_hint = first.problem.key in had_hint and not config.data.keep_repeats and config.guidance.source == "stored"
    could_retry = guidance.needs != "hints" or has_hint
    if retries != "never" and len(stages) == 1 and first.all_wrong and not first.hint and could_retry:
        yield _name(first), "it is all wrong, and was not retried"
    last, filtered = stages[-1], config.objective.filter
    if retries == "rounds" and 1 < last.stage <= config.guidance.rounds and last.all_wrong:
        yield _name(last), "it is all wrong, and a round was left"
    distils = config.guidance.distils and step > config.guidance.cold_start and first.all_wrong
    if first.teacher_hint and not distils:
        yield _name(first), "it is distilled, and should not be"
    elif distils and has_hint and not first.teacher_hint:
        yield _name(first), "it is all wrong, and was not distilled"
    wanted = last.graded and (filtered == "none" or is_informative(last, stages, config.objective, config.rollout))
    if last.used != wanted and not (wanted and filtered == "refill"):  # a last draw may bring more than is needed
        yield _name(last), "it is used, and should not be" if last.used else "it should be used, and is not"


def _prompts(rows: Sequence[GroupRows], config: Config) -> Iterator[RowFault]:
    plain = {each.group["slot"]: each.group["rollout_prompt"] for each in rows if each.group["hint"] is None}
    for row in (each.group for each in rows):
        name, seen, learnt = f"rollout_groups: {group_name(row)}", row["rollout_prompt"], row["policy_prompt"]
        if row["hint"] is None or config.ratio == "conditioned":
            if learnt != seen:
                yield name, "its policy_prompt is not its rollout_prompt"
        elif learnt == seen or learnt != plain.get(row["slot"], learnt):
            yield name, "its policy_prompt is not the plain prompt"
        if row["hint"] is not None and seen == plain.get(row["slot"]):
            yield name, "its hint did not reach the sampler"
        if row["teacher_hint"] is not None and row["teacher_prompt"] in (None, learnt):
            yield name, "its hint did not reach the teacher"


def _versions(rows: StepRows, groups: Sequence[Group], staleness: int) -> Iterator[RowFault]:
    """Checks that no token is from weights older than the bound, or from weights that did not yet exist."""
    for group, each in zip(groups, rows.groups, strict=True):
        yield from differs(_name(group), "weight_version", each.group["weight_version"], group.weight_version)
        later = [version for rollout in group.rollouts for version, _ in rollout.sample.later_versions]
        if (lag := rows.step - 1 - group.weight_version) > staleness:
            yield _name(group), f"its lag is {lag}, and rollout.staleness is {staleness}"
        if (newest := max([group.weight_version, *later])) >= rows.step:
            yield _name(group), f"it has tokens of the weights after step {newest}"


def _advantages(groups: Sequence[Group], config: Config) -> Iterator[RowFault]:
    used = with_advantages([group for group in groups if group.used], config.objective, config.rollout, groups)
    recomputed = {(group.slot, group.stage): group.rollouts for group in used}
    for group in groups:
        for index, stored in enumerate(group.rollouts):
            name, expected = _name(group, index), recomputed[group.slot, group.stage][index] if group.used else None
            yield from differs(name, "advantage", stored.advantage, expected.advantage if expected else None)
            yield from differs(name, "penalty", stored.penalty, expected.penalty if expected else 0.0)


def _bonus_sums(groups: Sequence[Group], config: Config) -> Iterator[RowFault]:
    weights = {bonus.name: bonus.weight for bonus in config.reward.bonus}
    for group in groups:
        for index, rollout in enumerate(group.rollouts):
            if rollout.bonuses.keys() != weights.keys():
                yield _name(group, index), f"its bonuses are {sorted(rollout.bonuses)}, and should be {sorted(weights)}"
            else:
                yield from differs(_name(group, index), "bonus", rollout.bonus, weighted_sum(rollout.bonuses, weights))


def _report(group: Group, tokens: Sequence[Row]) -> GroupReport | None:
    scored = {row["sample"]: unpack_logprobs(row["learner_logprobs"]) for row in tokens if row["learner_logprobs"]}
    return GroupReport.of(group, scored) if scored else None


def _metrics(rows: StepRows, groups: Sequence[Group]) -> Iterator[RowFault]:
    report, has_tokens = UpdateReport(), all(each.tokens for each in rows.groups)
    for group, each in zip(groups, rows.groups, strict=True) if has_tokens else ():
        if own := _report(group, each.tokens):
            report.groups[group.slot] = own
        yield from differs(_name(group), "affinity", each.group["affinity"], own.sums.affinity if own else None)
        yield from differs(_name(group), "hint_gap", each.group["hint_gap"], own.hint_gap if own else None)
    metrics = step_metrics(groups, report, distils=True) | lag_metrics(rows.step, groups)
    # Whether a run mixes files or kinds does not show in one step, so these count only where the step has them.
    for prefix, name_of in ((BY_FILE, attrgetter("file")), (BY_KIND, attrgetter("kind"))):
        if any(name.startswith(prefix) for name in rows.metrics):
            metrics |= accuracies(groups, prefix, name_of)
    names = _FROM_ROWS + _FROM_TOKENS if has_tokens else [*_FROM_ROWS]
    if any(each.group["file"] is not None for each in rows.groups):  # earlier steps have none of these
        families = (BY_FILE, BY_KIND, BY_BONUS, "reward_mean")
        names += [name for name in metrics | rows.metrics if name.startswith(families)]
    names += [name for name in ("all_right_rate", "distil_rate", "lag", "lag_max") if name in rows.metrics]
    for name in names:
        yield from differs(f"metrics: {name}", "value", rows.metrics.get(name), metrics.get(name))


def recompute(rows: StepRows, config: Config, had_hint: set[tuple[str, str]] | None) -> Iterator[RowFault]:
    """Yields the faults. `had_hint` gathers the problems known to have a hint, and is None under a user's guidance."""
    groups = [as_group(each, rows.questions[each.group["problem_id"]]) for each in rows.groups]
    if had_hint is not None:
        for _, stages in groupby(groups, key=lambda group: group.slot):
            yield from _stages(rows.step, list(stages), config, had_hint)
        had_hint.update(group.problem.key for group in groups if group.hint or group.teacher_hint)
    yield from _prompts(rows.groups, config)
    yield from _versions(rows, groups, config.rollout.staleness)
    yield from _bonus_sums(groups, config)
    yield from _advantages(groups, config)
    yield from _metrics(rows, groups)
