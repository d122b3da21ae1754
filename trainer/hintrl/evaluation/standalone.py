"""Evaluates a saved model. Each model and choice of settings is one run in the audit, which a repeat continues."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from transformers.utils import cached_file

from hintrl.audit.evaluations import EvaluationLog
from hintrl.audit.writer import Run, record_run
from hintrl.config import Setup
from hintrl.evaluation.evaluator import Evaluator
from hintrl.evaluation.exam import Exam
from hintrl.evaluation.scores import Result
from hintrl.progress import Progress
from hintrl.rollout.prompts import Prompts
from hintrl_client import AsyncRewardClient
from hintrl_services.common.database import Database
from hintrl_services.inference.builtin.engine import Engine
from hintrl_services.inference.builtin.loading import load_model, local_device
from hintrl_services.reward.grader import grader_version

METHOD = "eval"


def _fingerprint(setup: Setup, name: str) -> str:
    """Changes with anything that could change a sample or its verdict."""
    if Path(name).is_dir():
        files = [
            (str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns)
            for f in sorted(Path(name).iterdir())
            if f.is_file()
        ]
    else:
        files = [(str(cached_file(name, "config.json")), 0, 0)]  # its path holds the hub's revision
    settings = [setup.seed, setup.model.precision, setup.rollout.stop_tokens, setup.rollout.max_tokens]
    sections = [setup.prompt.model_dump(), setup.eval.model_dump(exclude={"every"})]
    return hashlib.sha256(json.dumps([files, settings, sections, grader_version()]).encode()).hexdigest()[:32]


def evaluate_model(
    name: str,
    setup: Setup,
    prompts: Prompts,
    exams: Sequence[Exam],
    rewards: AsyncRewardClient,
    database: Database,
    runner: asyncio.Runner,
    progress: Progress,
) -> list[Result]:
    progress.begin(f"loading {name}")
    model = load_model(name, local_device(), setup.model.precision, share_prefixes=setup.model.share_prefixes)
    evaluator = Evaluator(setup, Engine(model, max_rows=setup.rollout.max_rows), rewards, prompts, progress)
    config = setup.public() | {"model": setup.model.model_dump() | {"name": name}}
    run = Run(_fingerprint(setup, name), name, METHOD, name, config)
    with record_run(database, run, setup.services.retry_for) as audit:
        return runner.run(evaluator.run(exams, EvaluationLog(audit, 0)))
