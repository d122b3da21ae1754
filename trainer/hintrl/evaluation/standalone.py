"""Evaluates a saved model. Each model and choice of settings is one run in the audit, which a repeat continues."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack

from hintrl.audit.writer import RunInfo, record_run
from hintrl.config.settings import SamplingConfig
from hintrl.evaluation.eval_sets import EvalSet
from hintrl.evaluation.evaluator import Evaluator
from hintrl.evaluation.log import EvaluationLog
from hintrl.evaluation.scores import EvalResult
from hintrl.rollout.grading import ServiceJudge
from hintrl.rollout.prompt_limits import check_eval_prompts
from hintrl.rollout.prompts import PromptBuilder
from hintrl.runtime.background import BackgroundLoop
from hintrl.runtime.progress import Progress
from hintrl.sampling.standalone import open_sampler
from hintrl_client import AsyncRewardClient
from hintrl_engine import model_files
from hintrl_services.common.database import Database
from hintrl_services.reward.service import grader_version

METHOD = "eval"


def _fingerprint(setup: SamplingConfig, name: str, prompts: PromptBuilder) -> str:
    """Changes with anything that could change a sample or its verdict."""
    models = [name, *filter(None, [model_files.adapter_base(name)])]
    weights = [model_files.digests(model_files.weight_files(model)) for model in models]
    weights.append(model_files.architecture(model_files.load_config(name)))
    weights.append(model_files.adapter_settings(name))
    text = [model_files.vocabulary_hash(prompts.tokenizer), prompts.tokenizer.chat_template, sorted(prompts.stop)]
    settings = [setup.seed, setup.model.precision, setup.rollout.max_tokens, grader_version()]
    sections = [setup.prompt.model_dump(), setup.eval.model_dump(exclude={"every"})]
    return hashlib.sha256(json.dumps([weights, text, settings, sections], sort_keys=True).encode()).hexdigest()[:32]


def evaluate_model(
    name: str,
    setup: SamplingConfig,
    prompts: PromptBuilder,
    exams: Sequence[EvalSet],
    rewards: AsyncRewardClient,
    database: Database,
    background: BackgroundLoop,
    progress: Progress,
) -> list[EvalResult]:
    progress.begin(f"loading {name}")
    config = setup.public() | {"model": setup.model.model_dump() | {"name": name}}
    run = RunInfo(_fingerprint(setup, name, prompts), name, METHOD, name, config)
    with ExitStack() as stack:
        sampler, context = open_sampler(stack, background, name, setup, prompts)
        if context:
            check_eval_prompts(exams, prompts, setup.prompt.max_tokens, context)
        evaluator = Evaluator(setup, sampler, ServiceJudge(rewards, setup.eval.extraction), prompts, progress)
        audit = stack.enter_context(record_run(database, run, setup.services.retry_for))
        return background.run(evaluator.run(exams, EvaluationLog(audit, 0)))
