"""Grades stored responses again, with the graders that their run had and with no others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hintrl.audit.rows import Row
from hintrl.config.reward_settings import RewardConfig, split_function
from hintrl.records.bonus import Bonus
from hintrl.records.problem import Problem
from hintrl.reports.recompute import RowFault, differs
from hintrl.rewards.recorded import FUNCTION_SOURCE, RecordedReward, bonus_source, grader_source, source_history
from hintrl.rollout.bonuses import bonus_values
from hintrl_client import Verdict
from hintrl_client.concurrently import concurrently
from hintrl_client.grading import Grader, RewardBackend, get_grader, with_lowest_for_empty
from hintrl_client.wire import Extraction, Kind

_UNREPEATABLE = ("timeout", "error")


@dataclass(frozen=True)
class GivenGraders:
    """The reward service, and the functions of `--config`. Those that an audit names are never loaded."""

    service: RewardBackend
    config: RewardConfig = field(default_factory=RewardConfig)
    function: Grader | None = None
    bonuses: Sequence[Bonus] = ()


@dataclass(frozen=True)
class GradedTogether:
    """One problem's responses that were graded as a group, in which an empty one gets the lowest reward."""

    problem: Problem
    names: list[str]
    rows: list[Row]
    texts: list[str]
    is_early: bool = False
    """Whether it is from before empty responses got that reward, and feedback was stored."""


@dataclass
class Regrader:
    given: GivenGraders
    inputs: Mapping[str, str]
    limits: set[str]
    _refusals: dict[Kind, str | None] = field(default_factory=dict)

    async def verdicts(
        self, groups: Sequence[GradedTogether], settings: Mapping[str, Any], extraction: Extraction
    ) -> list[RowFault]:
        recorded = RecordedReward.of(settings, self.inputs)
        if recorded.is_own:
            if not (grader := await self._function(recorded)):
                return []
        else:
            grader = get_grader(self.given.service, extraction)
            groups = [group for group in groups if await self._is_offered(group.problem, grader)]
        flat = iter(await grader.grade([(group.problem, text) for group in groups for text in group.texts]))
        faults: list[RowFault] = []
        for group in groups:
            verdicts = [next(flat) for _ in group.texts]
            if not group.is_early:
                verdicts = with_lowest_for_empty(group.texts, verdicts)
            # A program may print or raise something else each time.
            strict = not group.is_early and (recorded.is_own or group.problem.kind != "code")
            for name, row, verdict in zip(group.names, group.rows, verdicts, strict=True):
                faults += self._compare(name, row, verdict, same_feedback=strict)
        return faults

    async def bonuses(self, groups: Sequence[GradedTogether], config: RewardConfig) -> list[RowFault]:
        """Compares each bonus's values. The weights are the run's, whatever `--config` has."""
        functions = {bonus.name: bonus.function for bonus in self.given.config.bonus}
        graders, bonuses = {bonus.name: bonus.grader for bonus in self.given.bonuses}, []
        for each in config.bonus:
            if self._is_given(f"the bonus {each.name}", each.function, functions.get(each.name)):
                bonuses.append(Bonus(each.name, each.weight, graders[each.name]))
                self._note_source(bonus_source(each.name), await graders[each.name].version(""))
        computed = await concurrently(bonus_values(bonuses, group.problem, group.texts) for group in groups)
        return [
            fault
            for group, values in zip(groups, computed, strict=True)
            for name, row, expected in zip(group.names, group.rows, values, strict=True)
            for bonus, value in expected.items()
            for fault in differs(name, f"the bonus {bonus}", (row["bonuses"] or {}).get(bonus), value)
        ]

    async def _function(self, recorded: RecordedReward) -> Grader | None:
        function = self.given.function
        if recorded.function and not recorded.from_python:
            if not (self._is_given("the reward", recorded.function, self.given.config.function) and function):
                return None
            self._note_source(FUNCTION_SOURCE, await function.version(""))
        elif function:
            self.limits.add(f"the reward was a function from Python, and {self.given.config.function} was taken for it")
        else:
            advice = "Give a --config that names it as reward.function"
            self.limits.add(f"the reward was the user's own function, so it was not recomputed. {advice}")
        return function

    def _is_given(self, what: str, recorded: str, given: str | None) -> bool:
        if given and split_function(given)[1] == split_function(recorded)[1]:
            return True
        reason = f"--config names {given}" if given else "only a function that --config names is run"
        self.limits.add(f"{what} was the user's own function {recorded}, and was not recomputed: {reason}")
        return False

    async def _is_offered(self, problem: Problem, grader: Grader) -> bool:
        kind = problem.kind
        if kind not in self._refusals:
            self._refusals[kind] = (await grader.refusals([problem])).get(kind)
            if reason := self._refusals[kind]:
                self.limits.add(f"the rewards of the kind {kind} were not recomputed: {reason}")
            elif grader_source(kind) in self.inputs:
                self._note_source(grader_source(kind), await grader.version(kind))
        return self._refusals[kind] is None

    def _note_source(self, key: str, version: str) -> None:
        if set(source_history(self.inputs, key)) - {version}:
            self.limits.add(f"{key} has changed during or since the run, which may explain a value that differs")

    def _compare(self, name: str, row: Row, verdict: Verdict, *, same_feedback: bool) -> list[RowFault]:
        if row["status"] in _UNREPEATABLE or verdict.status in _UNREPEATABLE:
            self.limits.add("answers on which the grader timed out, then or now, were not compared")
            return []
        faults = list(differs(name, "reward", row["reward"], verdict.reward))
        if row["status"] != verdict.status:
            faults.append((name, f"status is {row['status']}, and should be {verdict.status}"))
        if row["feedback"] != verdict.feedback:
            if same_feedback:
                faults.append((name, f"feedback is {row['feedback']!r:.200}, and should be {verdict.feedback!r:.200}"))
            elif row["feedback"] is not None:
                self.limits.add("some programs got other feedback this time, which is no fault")
        return faults
