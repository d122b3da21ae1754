"""Samples and grades what the audit does not hold yet."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from hintrl.config.settings import SamplingConfig
from hintrl.evaluation.eval_sets import EvalSet
from hintrl.evaluation.log import EvaluationLog, GradedProblem
from hintrl.evaluation.scores import EvalResult, SampleOutcome, score
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.grading import Judge
from hintrl.rollout.prompts import PromptBuilder
from hintrl.runtime.concurrently import in_parallel
from hintrl.runtime.progress import Progress
from hintrl_client import InputError
from hintrl_engine.sampler import Sampler, sample_seeds

log = logging.getLogger(__name__)

_SAVE_SECONDS = 1.0
_REMOTE_ROWS = 1024


@dataclass(frozen=True)
class Evaluator:
    setup: SamplingConfig
    sampler: Sampler
    judge: Judge
    prompts: PromptBuilder
    progress: Progress

    async def run(self, exams: Sequence[EvalSet], record: EvaluationLog) -> list[EvalResult]:
        results = [await self._take(exam, record) for exam in exams]
        record.save_scores(score(results))
        return results

    async def _take(self, exam: EvalSet, record: EvaluationLog) -> EvalResult:
        title = exam.suite.title
        outcomes = record.outcomes(title)
        missing = [item for item in exam.problems if item not in outcomes]
        if done := len(exam.problems) - len(missing):
            log.info("%s: %d of %d problems are in the audit already", title, done, len(exam.problems))
        # What a cut-off response boxed counts, as it does in published scores.
        attempts = RolloutGenerator(
            self.sampler,
            self.judge,
            self.prompts,
            exam.temperature,
            exam.max_tokens,
            grade_cut_off=True,
            cache=True,
        )
        unsaved: list[GradedProblem] = []
        saved_at = time.monotonic()

        async def attempt(item: str) -> None:
            nonlocal saved_at
            problem = exam.problems[item]
            # No step in the seeds: two checkpoints get the same random numbers, which sharpens their comparison.
            seeds = sample_seeds(exam.samples, self.setup.seed, "eval", item)
            rollouts = await attempts.make(problem, self.prompts.of(problem), seeds)
            outcomes[item] = [
                SampleOutcome(r.verdict.status, r.sample.finish_reason, len(r.sample.tokens)) for r in rollouts
            ]
            unsaved.append(GradedProblem(item, problem, rollouts))
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                batch, saved_at = unsaved.copy(), time.monotonic()
                unsaved.clear()
                record.save_samples(title, batch)
            self.progress.advance()

        self.progress.begin(f"evaluating {title}", len(missing))
        rows = _REMOTE_ROWS if self.setup.samples_remotely else 2 * self.setup.rollout.max_rows
        try:
            await in_parallel(attempt, missing, max(2, rows // exam.samples))
        finally:
            record.save_samples(title, unsaved)
        graded = {item: outcomes[item] for item in exam.problems if all(o.status != "bad_gold" for o in outcomes[item])}
        if not graded:
            raise InputError(f"no answer of {title} can be graded")
        if len(graded) < len(exam.problems):
            log.warning(
                "%s: %d problems are left out, as the grader hangs on their answers",
                title,
                len(exam.problems) - len(graded),
            )
        return EvalResult(exam.suite, exam.samples, graded)
