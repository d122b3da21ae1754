"""Checks a run against its seals, the grader and its method."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.rows import Row, StepRows
from hintrl.audit.seal import breaches, group_name
from hintrl.config.loading import parse_section
from hintrl.config.methods import METHODS
from hintrl.config.settings import Config
from hintrl.data.suites import Suite
from hintrl.evaluation.log import flatten_estimates
from hintrl.evaluation.scores import EvalResult, SampleOutcome
from hintrl.records.problem import Problem
from hintrl.reports.catalogue import StoredRun
from hintrl.reports.recompute import RowFault, differs, recompute
from hintrl.reports.stored import read_step
from hintrl.rollout.generator import text_to_grade
from hintrl.rollout.prompts import opens_thinking
from hintrl.runtime.progress import Progress
from hintrl.training.user_functions import FUNCTIONS_KEY
from hintrl_client import InputError, problem_id
from hintrl_client.grading import RewardBackend, get_grader
from hintrl_client.wire import Extraction
from hintrl_services.reward.answers import grader_version

_UNREPEATABLE = ("timeout", "error")


@dataclass(frozen=True)
class Discrepancy:
    step: int
    row: str
    detail: str


@dataclass
class Verification:
    run: StoredRun
    rewards: RewardBackend
    progress: Progress
    rollouts: int = 0
    limits: set[str] = field(default_factory=set)
    """What could not be checked, and why."""

    def __post_init__(self) -> None:
        self._user_functions = (self.run.inputs or {}).get(FUNCTIONS_KEY, "")
        self._had_hint = None if "'guidance':" in self._user_functions else set[tuple[str, str]]()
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
        try:
            faults = await self._rewards(rows, config)
            if config:
                faults += recompute(rows, config, self._had_hint)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            faults = [("steps", f"its rows do not fit together: {error!r}")]
        details = defaultdict(list, {name: [what] for name, what in broken.items()})
        for name, detail in faults:
            if not broken or name in broken:  # a changed row upsets all that is derived from it, so only it is named
                details[name].append(detail)
        return [(name, "; ".join(texts)) for name, texts in details.items()]

    async def _rewards(self, rows: StepRows, config: Config | None) -> list[RowFault]:
        settings = config.public() if config else self.run.config
        grade_cut_off = settings.get("rollout", {}).get("cut_off") == "grade"
        named = []
        for each in rows.groups:
            thinking = opens_thinking(each.group["rollout_prompt"])
            question = rows.questions.get(each.group["problem_id"], "")
            for row in each.rollouts:
                text = text_to_grade(
                    row["completion"], row["finish_reason"], opens_thinking=thinking, grade_cut_off=grade_cut_off
                )
                name = f"rollouts: {group_name(each.group)}, sample {row['sample']}"
                named.append((name, each.group | row | {"completion": text, "question": question}))
        return await self._regrade(named, "boxed")

    async def _regrade(self, named: Sequence[tuple[str, Row]], extraction: Extraction) -> list[RowFault]:
        if "'reward':" in self._user_functions:
            self.limits.add("the reward was the user's own function, so it was not recomputed")
            return []
        responses = [(Problem(row["question"], row["answer"], row["kind"]), row["completion"]) for _, row in named]
        verdicts = await get_grader(self.rewards, extraction).grade(responses)
        faults: list[RowFault] = []
        for (name, row), verdict in zip(named, verdicts, strict=True):
            if row["status"] in _UNREPEATABLE or verdict.status in _UNREPEATABLE:
                self.limits.add("answers on which the grader timed out, then or now, were not compared")
            else:
                faults += differs(name, "reward", row["reward"], verdict.reward)
                if row["status"] != verdict.status:
                    faults.append((name, f"status is {row['status']}, and should be {verdict.status}"))
        return faults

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
        # The prompt is not stored. If it opened a thinking block, an answer that never closed it had none.
        named = [
            (f"evaluation_samples: {dataset}, item {row['item']}, sample {row['sample']}", row)
            for row in rows
            if (row["status"], row["reward"]) != ("no_answer", 0)
        ]
        faults = await self._regrade(named, self.run.config.get("eval", {}).get("extraction", "boxed"))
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
