"""Updates the policy on a step's groups, and compares the learner's log-probs with the sampler's.

The learner sees only flat samples. All that needs a group, a hint or a guidance happens here, on rank 0.
"""

from collections.abc import Callable, Sequence

from hintrl.config.settings import Config
from hintrl.learner.result import StepResult
from hintrl.metrics.report import GroupReport, LogprobGap, UpdateReport
from hintrl.records.group import Group
from hintrl.records.training_sample import Logprobs, Response, TrainingSample
from hintrl.rollout.samples import mini_batches

Score = Callable[[Sequence[Response]], Logprobs]
Train = Callable[[Sequence[Sequence[TrainingSample]]], StepResult]


def update_policy(groups: Sequence[Group], config: Config, score: Score, train: Train) -> UpdateReport:
    """`groups` are those of every stage. `score` and `train` are the learner's `score` and `step`, on all ranks."""
    used = [group for group in groups if group.used]
    with_advantage = [group for group in used if _with_advantage(group)]
    power = config.objective.affinity_power

    # Affinity needs the starting policy's log-probs under the plain prompt. The loss of a conditioned group does not
    # yield those, and a loss that is weighted by Affinity needs them beforehand.
    ahead = [
        group
        for group in with_advantage
        if group.policy_prompt != group.plain_prompt or (power and group.guided and not group.demonstration)
    ]
    plain = [
        Response(g.slot, i, g.plain_prompt, g.rollouts[i].sample.tokens) for g in ahead for i in _with_advantage(g)
    ]
    reports = _group_reports(ahead, score(plain)) if ahead else {}
    weights = {slot: (report.behaviour.affinity or 0.0) ** power for slot, report in reports.items() if power}
    gaps = _spot_check(groups, score) if config.samples_remotely else []

    result = train(mini_batches(groups, config, weights))

    reports |= _group_reports([group for group in with_advantage if group.slot not in reports], result.old_logprobs)
    gaps += [gap for group in used for gap in _gaps(group, result.old_logprobs)]
    return UpdateReport(reports, result.update_sums, result.losses, result.grad_norms, result.lr, gaps, result.kl)


def _with_advantage(group: Group) -> list[int]:
    return [index for index, rollout in enumerate(group.rollouts) if rollout.advantage]


def _group_reports(groups: Sequence[Group], under_plain_prompt: Logprobs) -> dict[int, GroupReport]:
    return {
        group.slot: GroupReport.of(group, {i: under_plain_prompt[group.slot, i] for i in _with_advantage(group)})
        for group in groups
    }


def _gaps(group: Group, logprobs: Logprobs) -> list[LogprobGap]:
    """Returns a gap for each scored response that was sampled under the prompt that it was scored under."""
    return [
        LogprobGap.between(logprobs[group.slot, index], rollout.sample.logprobs)
        for index, rollout in enumerate(group.rollouts)
        if group.same_prompt and not rollout.by_teacher and (group.slot, index) in logprobs
    ]


def _spot_check(groups: Sequence[Group], score: Score) -> list[LogprobGap]:
    """Scores one group if the updates will yield no gap, so that a sampler gone wrong shows in every step."""
    comparable = [group for group in groups if group.same_prompt and group.sampled]
    if not comparable or any(map(_with_advantage, comparable)):
        return []
    group = comparable[0]
    responses = [Response(group.slot, i, group.policy_prompt, r.sample.tokens) for i, r in enumerate(group.rollouts)]
    return _gaps(group, score(responses))
