"""Samples and grades the test problems whose results the audit does not hold yet."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass

from hintrl.audit.details import Details
from hintrl.config.settings import SamplingConfig
from hintrl.evaluation.eval_sets import EvalSet, question_key
from hintrl.evaluation.log import EvaluationLog, GradedProblem
from hintrl.evaluation.scores import EvalResult, SampleOutcome, score
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.prompts import PromptBuilder
from hintrl.runtime.progress import Progress
from hintrl_client import InputError
from hintrl_client.concurrently import for_each_concurrently
from hintrl_client.grading import Grader
from hintrl_engine.sampler import Sampler, sample_seeds

log = logging.getLogger(__name__)

_SAVE_SECONDS = 1.0
_REMOTE_SAMPLES = 1024


def samples_at_once(config: SamplingConfig) -> int:
    """Returns how many samples to have under way, so that the sampler stays busy."""
    return _REMOTE_SAMPLES if config.samples_remotely else 2 * config.rollout.max_rows


@dataclass(frozen=True)
class Evaluator:
    sampler: Sampler | None
    """None will do if the audit has every sample already."""
    grader: Grader
    prompts: PromptBuilder
    progress: Progress
    seed: int
    samples_at_once: int

    async def run(self, eval_sets: Sequence[EvalSet], record: EvaluationLog) -> list[EvalResult]:
        results = [await self._evaluate(eval_set, record) for eval_set in eval_sets]
        record.save_scores(score(results))
        return results

    def _generator(self, eval_set: EvalSet) -> RolloutGenerator:
        assert self.sampler is not None
        return RolloutGenerator(
            self.sampler,
            self.grader,
            self.prompts,
            eval_set.temperature,
            eval_set.max_tokens,
            grade_cut_off=True,  # what such a response boxed counts, as it does in published scores
            cache=True,
            truncation=eval_set.truncation,
        )

    async def _evaluate(self, eval_set: EvalSet, record: EvaluationLog) -> EvalResult:
        title = eval_set.suite.title
        outcomes = record.outcomes(title)
        missing = [item for item in eval_set.problems if item not in outcomes]
        if done := len(eval_set.problems) - len(missing):
            log.info("%s: %d of %d problems are in the audit already", title, done, len(eval_set.problems))
        unsaved: list[GradedProblem] = []
        saved_at = time.monotonic()

        async def evaluate_problem(item: str) -> None:
            nonlocal saved_at
            problem = eval_set.problems[item]
            # No step in the seeds: two checkpoints get the same random numbers, which sharpens their comparison.
            seeds = sample_seeds(eval_set.samples, self.seed, "eval", question_key(problem))
            prompt = self.prompts.build(problem)
            rollouts = await self._generator(eval_set).generate(problem, prompt, seeds)
            outcomes[item] = [
                SampleOutcome(r.verdict.status, r.sample.finish_reason, len(r.sample.tokens)) for r in rollouts
            ]
            details = Details.of(problem) if self.grader.reads_columns(problem) else None
            unsaved.append(GradedProblem(item, problem, rollouts, details, self.prompts.opens_thinking(prompt)))
            if time.monotonic() - saved_at > _SAVE_SECONDS:
                batch, saved_at = unsaved.copy(), time.monotonic()
                unsaved.clear()
                record.save_samples(title, batch)
            self.progress.advance()

        self.progress.begin(f"evaluating {title}", len(missing))
        try:
            await for_each_concurrently(evaluate_problem, missing, max(2, self.samples_at_once // eval_set.samples))
        finally:
            record.save_samples(title, unsaved)
        graded = {
            item: outcomes[item] for item in eval_set.problems if all(o.status != "bad_gold" for o in outcomes[item])
        }
        if not graded:
            raise InputError(f"no answer of {title} can be graded")
        if left_out := len(eval_set.problems) - len(graded):
            log.warning("%s: %d problems are left out, as the grader hangs on their answers", title, left_out)
        return EvalResult(eval_set.suite, eval_set.samples, graded)
