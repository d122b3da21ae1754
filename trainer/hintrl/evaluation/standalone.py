"""Evaluates a saved model. Each model and choice of settings is one run in the audit, which a repeat continues."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack

from hintrl.audit.evaluations import EvaluationLog
from hintrl.audit.writer import Run, record_run
from hintrl.background import Background
from hintrl.config import Setup
from hintrl.evaluation.evaluator import Evaluator
from hintrl.evaluation.exam import Exam
from hintrl.evaluation.scores import Result
from hintrl.progress import Progress
from hintrl.rollout.grading import ServiceJudge
from hintrl.rollout.model_text import check_exams
from hintrl.rollout.prompts import Prompts
from hintrl.sampling.standalone import open_sampler
from hintrl_client import AsyncRewardClient
from hintrl_services.common.database import Database
from hintrl_services.inference import model_files
from hintrl_services.reward.grader import grader_version

METHOD = "eval"


def _fingerprint(setup: Setup, name: str, prompts: Prompts) -> str:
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
    setup: Setup,
    prompts: Prompts,
    exams: Sequence[Exam],
    rewards: AsyncRewardClient,
    database: Database,
    background: Background,
    progress: Progress,
) -> list[Result]:
    progress.begin(f"loading {name}")
    config = setup.public() | {"model": setup.model.model_dump() | {"name": name}}
    run = Run(_fingerprint(setup, name, prompts), name, METHOD, name, config)
    with ExitStack() as stack:
        sampler, context = open_sampler(stack, background, name, setup, prompts)
        if context:
            check_exams(exams, prompts, setup.prompt.max_tokens, context)
        evaluator = Evaluator(setup, sampler, ServiceJudge(rewards, setup.eval.extraction), prompts, progress)
        audit = stack.enter_context(record_run(database, run, setup.services.retry_for))
        return background.run(evaluator.run(exams, EvaluationLog(audit, 0)))
