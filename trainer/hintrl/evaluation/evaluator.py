"""Samples and grades what the audit does not hold yet."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from hintrl.audit.evaluations import EvaluationLog, Graded
from hintrl.concurrently import in_parallel
from hintrl.config import Setup
from hintrl.evaluation.exam import Exam
from hintrl.evaluation.scores import Outcome, Result, score
from hintrl.progress import Progress
from hintrl.rollout.attempts import Attempts
from hintrl.rollout.grading import Judge
from hintrl.rollout.prompts import Prompts
from hintrl_client import InputError
from hintrl_services.inference.sampler import Sampler, sample_seeds

log = logging.getLogger(__name__)

_SAVE_SECONDS = 1.0
_REMOTE_ROWS = 1024


@dataclass(frozen=True)
class Evaluator:
    setup: Setup
    sampler: Sampler
    judge: Judge
    prompts: Prompts
    progress: Progress

    async def run(self, exams: Sequence[Exam], record: EvaluationLog) -> list[Result]:
        results = [await self._take(exam, record) for exam in exams]
        record.save_scores(score(results))
        return results

    async def _take(self, exam: Exam, record: EvaluationLog) -> Result:
        title = exam.suite.title
        outcomes = record.outcomes(title)
        missing = [item for item in exam.problems if item not in outcomes]
        if done := len(exam.problems) - len(missing):
            log.info("%s: %d of %d problems are in the audit already", title, done, len(exam.problems))
        # What a cut-off response boxed counts, as it does in published scores.
        attempts = Attempts(
            self.sampler,
            self.judge,
            self.prompts,
            exam.temperature,
            exam.max_tokens,
            grade_cut_off=True,
            cache=True,
        )
        unsaved: list[Graded] = []
        saved_at = time.monotonic()

        async def attempt(item: str) -> None:
            nonlocal saved_at
            problem = exam.problems[item]
            # No step in the seeds: two checkpoints get the same random numbers, which sharpens their comparison.
            seeds = sample_seeds(exam.samples, self.setup.seed, "eval", item)
            rollouts = await attempts.make(problem, self.prompts.of(problem), seeds)
            outcomes[item] = [Outcome(r.verdict.status, r.sample.finish_reason, len(r.sample.tokens)) for r in rollouts]
            unsaved.append(Graded(item, problem, rollouts))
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
        return Result(exam.suite, exam.samples, graded)
