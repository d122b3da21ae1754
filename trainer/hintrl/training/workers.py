"""Builds a rank's worker, and hands it the sections of the settings that it needs."""

from functools import partial

from hintrl.config.settings import Config
from hintrl.learner.footprint import Workload
from hintrl.learner.learner import LearnerSetup
from hintrl.learner.lora import add_adapter
from hintrl.learner.ranks import Ranks
from hintrl.learner.worker import Worker
from hintrl.objectives.losses import Loss
from hintrl.objectives.objective import Objective
from hintrl_engine.model.causal_model import CausalModel


def workload_of(config: Config) -> Workload:
    return Workload(
        prompt_tokens=config.prompt.max_tokens,
        response_tokens=config.rollout.max_tokens,
        lora=config.lora.rank > 0,
        kl_reference=config.objective.kl > 0,
        entropy=config.objective.entropy_bonus > 0,
        builtin_sampler=not config.samples_remotely,
        distils=config.guidance.distils,
    )


def build_worker(
    model: CausalModel, config: Config, ranks: Ranks, loss: Loss | None = None, *, adapt_experts: bool = False
) -> Worker:
    lora = partial(
        add_adapter, lora=config.lora, base=config.model.source, seed=config.seed, with_experts=adapt_experts
    )
    objective = Objective(config.objective, config.imitation, loss)
    setup = LearnerSetup(config.learner, config.optimizer, objective, workload_of(config), config.rollout.temperature)
    return Worker(model, ranks, setup, lora)
