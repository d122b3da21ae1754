"""Evaluates a saved model. Each model and choice of settings is one run in the audit, which a repeat continues."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack

from hintrl.audit.writer import RunInfo, record_run
from hintrl.config.settings import SamplingConfig
from hintrl.evaluation.eval_sets import EvalSet, check_eval_prompts
from hintrl.evaluation.evaluator import Evaluator, samples_at_once
from hintrl.evaluation.log import EvaluationLog
from hintrl.evaluation.scores import EvalResult
from hintrl.rollout.prompts import PromptBuilder
from hintrl.runtime.background import BackgroundLoop
from hintrl.runtime.progress import Progress
from hintrl.sampling.standalone import open_sampler
from hintrl.stack.services import Connector
from hintrl_client.grading import Grader
from hintrl_engine import model_files
from hintrl_services.common.database import Database
from hintrl_services.reward.service import grader_version

METHOD = "eval"


def _fingerprint(config: SamplingConfig, name: str, prompts: PromptBuilder) -> str:
    """Returns a hash of everything that could change a sample or its verdict."""
    models = [name, *filter(None, [model_files.adapter_base(name)])]
    weights = [model_files.digests(model_files.weight_files(model)) for model in models]
    weights.append(model_files.architecture(model_files.load_config(name)))
    weights.append(model_files.adapter_settings(name))
    text = [model_files.vocabulary_hash(prompts.tokenizer), prompts.tokenizer.chat_template, sorted(prompts.stop)]
    settings = [config.seed, config.model.precision, config.rollout.max_tokens, grader_version()]
    sections = [config.prompt.model_dump(), config.eval.model_dump(exclude={"every"})]
    return hashlib.sha256(json.dumps([weights, text, settings, sections], sort_keys=True).encode()).hexdigest()[:32]


def evaluate_model(
    name: str,
    config: SamplingConfig,
    prompts: PromptBuilder,
    eval_sets: Sequence[EvalSet],
    grader: Grader,
    database: Database,
    background: BackgroundLoop,
    progress: Progress,
) -> list[EvalResult]:
    progress.begin(f"loading {name}")
    stored = config.public() | {"model": config.model.model_dump() | {"name": name}}
    run = RunInfo(_fingerprint(config, name, prompts), name, METHOD, name, stored)
    with ExitStack() as stack:
        sampler, context = open_sampler(Connector(stack, background, config.services.retry_for), name, config, prompts)
        if context:
            check_eval_prompts(eval_sets, prompts, config.prompt.max_tokens, context)
        evaluator = Evaluator(sampler, grader, prompts, progress, config.seed, samples_at_once(config))
        audit = stack.enter_context(record_run(database, run, config.services.retry_for))
        return background.run(evaluator.run(eval_sets, EvaluationLog(audit, 0)))
