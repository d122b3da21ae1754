"""Puts a run together: the model, the engine, the learner and the audit."""

import logging
import uuid
from functools import partial

from hintrl import loop
from hintrl.audit.writer import Run, record_run
from hintrl.config import Config
from hintrl.evaluation.evaluator import Evaluator
from hintrl.evaluation.tracker import Tracker
from hintrl.learner.learner import Learner
from hintrl.learner.ranks import Ranks, join_ranks
from hintrl.methods import find_method
from hintrl.preflight import Plan
from hintrl.progress import Progress
from hintrl_services.inference.builtin.engine import Engine
from hintrl_services.inference.builtin.loading import load_model
from hintrl_services.inference.builtin.model import CausalModel

log = logging.getLogger(__name__)


def _load(config: Config, ranks: Ranks) -> tuple[CausalModel, Learner]:
    settings = config.model
    model = load_model(settings.name, ranks.device, settings.precision, share_prefixes=settings.share_prefixes)
    return model, Learner(model, config, find_method(config.method).objective(config.objective), ranks)


def train(plan: Plan, progress: Progress) -> int:
    """Rank 0's part. Returns the run's id in the audit."""
    config = plan.config
    progress.begin("loading the model")
    with join_ranks() as ranks:
        model, learner = _load(config, ranks)
        if model.unpackable:
            log.info("sequences go through this model one by one, which is slower: %s", model.unpackable)
        plan.output.claim(config.public())
        run = Run(uuid.uuid4().hex, config.run_name, config.method, config.model.name, config.public())
        save = partial(plan.output.save_model, model, plan.prompts.tokenizer, plan.prompts.stop)
        with record_run(plan.database, run, config.services.retry_for) as audit:
            sampler = Engine(model, max_rows=config.rollout.max_rows)
            evaluator = Evaluator(config, sampler, plan.rewards, plan.prompts, progress)
            tracker = Tracker(evaluator, plan.exams, audit, config.eval.every, plan.order.steps)
            loop.lead(plan, sampler, learner, ranks, audit, tracker, lambda: save(plan.output.best), progress)
            progress.begin("saving the model")
            save(plan.output.model)
    return audit.run_id


def assist(config: Config) -> None:
    """The part of every other rank."""
    with join_ranks() as ranks:
        loop.follow(_load(config, ranks)[1], ranks)
