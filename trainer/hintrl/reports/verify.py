"""Checks a run against its seals, the grader and its method."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

import sqlalchemy as sa
from more_itertools import map_reduce

from hintrl.audit import tables
from hintrl.audit.details import details_id
from hintrl.audit.rows import Row, StepRows
from hintrl.audit.seal import breaches, group_name
from hintrl.config.loading import parse_section
from hintrl.config.methods import METHODS
from hintrl.config.reward_settings import RewardConfig
from hintrl.config.settings import Config
from hintrl.data.suites import Suite
from hintrl.evaluation.log import flatten_estimates
from hintrl.evaluation.scores import EvalResult, SampleOutcome
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.recompute import RowFault, differs, recompute
from hintrl.reports.regrade import GivenGraders, GradedTogether, Regrader
from hintrl.reports.stored import graded_problem, read_step
from hintrl.rewards.recorded import FUNCTIONS_KEY
from hintrl.rollout.generator import text_to_grade
from hintrl.runtime.progress import Progress
from hintrl_client import InputError, problem_id
from hintrl_client.conversation import opens_thinking
from hintrl_services.reward.answers import grader_version


@dataclass(frozen=True)
class Discrepancy:
    step: int
    row: str
    detail: str


def _broken_details(rows: Sequence[Row], details: Mapping[str, str]) -> dict[str, str]:
    """Returns what has happened to each row of `problem_details` that `rows` name and that is not as it was stored."""
    return {
        f"problem_details: {key}": "was altered" if key in details else "is missing"
        for key in filter(None, (row["details_id"] for row in rows))
        if key not in details or details_id(details[key]) != key
    }


@dataclass
class Verification:
    run: StoredRun
    graders: GivenGraders
    progress: Progress
    rollouts: int = 0
    limits: set[str] = field(default_factory=set)
    """What could not be checked, and why."""

    def __post_init__(self) -> None:
        inputs = self.run.inputs or {}
        self._regrader = Regrader(self.graders, inputs, self.limits)
        self._had_hint = None if "'guidance':" in inputs.get(FUNCTIONS_KEY, "") else set[tuple[str, str]]()
        if self._had_hint is None and self.run.method in METHODS:
            self.limits.add("the guidance was the user's own, so its retries were not checked")

    async def faults(self) -> AsyncIterator[Discrepancy]:
        run = self.run
        starts = {row["start"]: row for row in run.select(tables.starts.select().filter_by(run_id=run.id))}
        configs = {start: self._config(row) for start, row in starts.items()}
        newest = run.select("SELECT coalesce(max(step), 0) AS step FROM rollout_groups WHERE run_id = :run")[0]["step"]
        last = max(run.done, newest, (run.steps or 0) if run.status == "finished" else 0)
        self.progress.begin(f"verifying {run.name}", last)
        for step in range(1, last + 1):
            if record := run.select(tables.steps.select().filter_by(run_id=run.id, step=step)):
                found = await self._step(read_step(run, step), record[0]["seal"], configs.get(record[0]["start"]))
            else:
                found = [("steps", "is missing")]
            for row, detail in found:
                yield Discrepancy(step, row, detail)
            self.progress.advance()
        for step, dataset in self._evaluated_sets(configs.get(max(configs, default=0))):
            for row, detail in await self._evaluation(step, dataset):
                yield Discrepancy(step, row, detail)
        if len(run.select("SELECT start FROM starts WHERE run_id = :run")) != len(starts):
            self.limits.add("it was resumed during the check, which may explain missing rows: verify it again")

    def _config(self, start: Row) -> Config | None:
        if start["environment"] and start["environment"]["grader"] != grader_version():
            self.limits.add("the grader has changed since the run, which may explain a verdict that differs")
        if self.run.method not in METHODS:
            if self.run.done:
                self.limits.add("it trained nothing, so only seals and rewards were checked")
            return None
        try:
            return parse_section(Config, start["config"], "the run's settings")
        except InputError as error:
            self.limits.add(f"advantages, retries and Affinity were not checked: {error}")
            return None

    async def _step(self, rows: StepRows, sealed: dict[str, str] | None, config: Config | None) -> list[RowFault]:
        self.rollouts += sum(len(each.rollouts) for each in rows.groups)
        if sealed is None:
            self.limits.add("some steps were stored before there were seals")
        if not all(each.tokens for each in rows.groups):
            self.limits.add("Affinity was not checked where the tokens were not stored (audit.tokens)")
        broken = breaches(sealed, rows) if sealed else {}
        for problem in dict.fromkeys(each.group["problem_id"] for each in rows.groups):
            if problem not in rows.questions or problem_id(rows.questions[problem]) != problem:
                broken[f"problems: {problem}"] = "was altered" if problem in rows.questions else "is missing"
        broken |= (unusable := _broken_details([each.group for each in rows.groups], rows.details))
        try:
            faults = [] if unusable else await self._rewards(rows, config.public() if config else self.run.config)
            if config:
                faults += recompute(rows, config, self._had_hint)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            faults = [("steps", f"its rows do not fit together: {error!r}")]
        details = defaultdict(list, {name: [what] for name, what in broken.items()})
        for name, detail in faults:
            if not broken or name in broken:  # a changed row upsets all that is derived from it, so only it is named
                details[name].append(detail)
        return [(name, "; ".join(texts)) for name, texts in details.items()]

    async def _rewards(self, rows: StepRows, settings: Mapping[str, Any]) -> list[RowFault]:
        grade_cut_off, groups = settings.get("rollout", {}).get("cut_off") == "grade", []
        for each in rows.groups:
            problem = graded_problem(each.group, rows.questions.get(each.group["problem_id"], ""), rows.details)
            text = partial(
                text_to_grade, opens_thinking=opens_thinking(each.group["rollout_prompt"]), grade_cut_off=grade_cut_off
            )
            for together in map_reduce(each.rollouts, itemgetter("source")).values():  # a solution is graded alone
                names = [f"rollouts: {group_name(each.group)}, sample {row['sample']}" for row in together]
                texts = [text(row["completion"], row["finish_reason"]) for row in together]
                groups.append(GradedTogether(problem, names, together, texts, is_early=each.group["file"] is None))
        faults = await self._regrader.verdicts(groups, settings, "boxed")
        reward = RewardConfig.model_validate(settings.get("reward", {}))
        return faults + await self._regrader.bonuses(groups, reward)

    async def _evaluation_rewards(self, dataset: str, rows: Sequence[Row]) -> list[RowFault]:
        groups, faults = [], list[RowFault]()
        for item, samples in map_reduce(rows, itemgetter("item")).items():
            first = samples[0]
            query = tables.problem_details.select().filter_by(id=first["details_id"])
            details = {row["id"]: row["details"] for row in self.run.select(query)} if first["details_id"] else {}
            if broken := _broken_details([first], details):
                faults += broken.items()
                continue
            # Early rows lack the prompt's opening of a thinking block. An answer that never closed it had none.
            is_early = first["prefill"] is None
            kept = [row for row in samples if not (is_early and (row["status"], row["reward"]) == ("no_answer", 0))]
            names = [f"evaluation_samples: {dataset}, item {item}, sample {row['sample']}" for row in kept]
            texts = [(row["prefill"] or "") + row["completion"] for row in kept]
            groups.append(
                GradedTogether(graded_problem(first, first["question"], details), names, kept, texts, is_early)
            )
        extraction = self.run.config.get("eval", {}).get("extraction", "boxed")
        return faults + await self._regrader.verdicts(groups, self.run.config, extraction)

    def _evaluated_sets(self, config: Config | None) -> list[tuple[int, str]]:
        """Returns each step and test set that has scores, or should have them."""
        run = self.run
        scored = run.select("""SELECT DISTINCT step, dataset FROM evaluations WHERE run_id = :run
            AND dataset NOT IN (SELECT dataset FROM evaluations WHERE run_id = :run AND metric = 'sets')""")
        places = {(row["step"], row["dataset"]) for row in scored}
        if config and run.status == "finished" and config.eval.every != 0 and (config.data.eval or config.data.holdout):
            places |= {(step, name) for step in (0, run.done) for name in {n for _, n in places} or {"every test set"}}
        return sorted(places)

    async def _evaluation(self, step: int, dataset: str) -> list[RowFault]:
        place, samples = {"run_id": self.run.id, "step": step, "dataset": dataset}, tables.evaluation_samples
        question = sa.select(tables.problems.c.question).filter_by(id=samples.c.problem_id).scalar_subquery()
        query = samples.select().filter_by(**place).add_columns(sa.func.coalesce(question, "").label("question"))
        rows = self.run.select(query.order_by(samples.c.item, samples.c.sample))
        stored = {r["metric"]: r["value"] for r in self.run.select(tables.evaluations.select().filter_by(**place))}
        if not {"problems", "samples"} <= stored.keys():
            return [(f"evaluations: {dataset}", "is missing")]
        self.rollouts += len(rows)
        faults = await self._evaluation_rewards(dataset, rows)
        ungraded, outcomes = {row["item"] for row in rows if row["status"] == "bad_gold"}, defaultdict(list)
        for row in (row for row in rows if row["item"] not in ungraded):
            outcomes[row["item"]].append(SampleOutcome(row["status"], row["finish_reason"], row["tokens"]))
        expected, found = int(stored["problems"] * stored["samples"]), sum(map(len, outcomes.values()))
        if found < expected:
            return [*faults, (f"evaluation_samples: {dataset}", f"{expected - found} of {expected} are missing")]
        if found > expected:
            self.limits.add(f"{dataset} had other problems in an earlier evaluation, so its scores were not checked")
            return faults
        recomputed = flatten_estimates(EvalResult(Suite(dataset, dataset), int(stored["samples"]), outcomes).metrics())
        for metric in stored | recomputed:
            faults += differs(f"evaluations: {dataset}, {metric}", "value", stored.get(metric), recomputed.get(metric))
        return faults
