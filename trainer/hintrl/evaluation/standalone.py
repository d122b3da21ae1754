"""Evaluates a saved model. Each model and choice of settings is one run in the audit, which a repeat continues."""

import hashlib
import json
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import platformdirs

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
from hintrl.sampling.service import leased_sampler, served_context, start_service
from hintrl.stack import connect
from hintrl_client import AsyncInferenceClient, AsyncRewardClient
from hintrl_services.common.database import Database
from hintrl_services.inference import model_files
from hintrl_services.inference.builtin.engine import Engine
from hintrl_services.inference.builtin.loading import load_model, local_device
from hintrl_services.inference.sampler import Sampler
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


def _open_sampler(
    stack: ExitStack, background: Background, name: str, setup: Setup, prompts: Prompts, exams: Sequence[Exam]
) -> Sampler:
    if not setup.samples_remotely:
        model = load_model(name, local_device(), setup.model.precision, share_prefixes=setup.model.share_prefixes)
        return Engine(model, max_rows=setup.rollout.max_rows)
    if url := setup.services.inference_url:
        client = connect(stack, background, AsyncInferenceClient, url, setup.services.retry_for)()
    else:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hintrl-")))
        logs = platformdirs.user_log_path("hintrl", ensure_exists=True)
        rank = model_files.adapter_settings(name).get("r", 0)
        client = start_service(stack, background, setup, name, folder, logs, lora_rank=rank, sleep=False)
    check_exams(exams, prompts, setup.prompt.max_tokens, background.run(served_context(client, name, prompts)))
    sampler = leased_sampler(stack, background, client, f"eval of {name[-100:]} ({uuid.uuid4().hex[:8]})", name, None)
    background.run(sampler.sync(0))
    return sampler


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
        sampler = _open_sampler(stack, background, name, setup, prompts, exams)
        evaluator = Evaluator(setup, sampler, ServiceJudge(rewards, setup.eval.extraction), prompts, progress)
        audit = stack.enter_context(record_run(database, run, setup.services.retry_for))
        return background.run(evaluator.run(exams, EvaluationLog(audit, 0)))
