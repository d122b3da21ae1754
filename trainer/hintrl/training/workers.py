"""Builds a rank's worker, and hands it the sections of the settings that it needs."""

from functools import partial

from hintrl.config.settings import Config
from hintrl.learner.footprint import Workload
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
    )


def build_worker(
    model: CausalModel, config: Config, ranks: Ranks, loss: Loss | None = None, *, adapt_experts: bool = False
) -> Worker:
    lora = partial(add_adapter, lora=config.lora, base=config.model.name, seed=config.seed, with_experts=adapt_experts)
    return Worker(
        model,
        ranks,
        config=config.learner,
        optimizer=config.optimizer,
        objective=Objective(config.objective, config.imitation, loss),
        workload=workload_of(config),
        temperature=config.rollout.temperature,
        add_adapter=lora if config.lora.rank else None,
    )
