"""A run that has passed its checks and is ready to start."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from hintrl.audit.details import NeedsDetails
from hintrl.audit.rows import StepRows
from hintrl.config.data_settings import DataConfig
from hintrl.config.settings import Config
from hintrl.data.order import DataOrder
from hintrl.evaluation.eval_sets import EvalSet
from hintrl.metrics.report import GroupReport
from hintrl.metrics.sources import Sources
from hintrl.records.bonus import Bonus
from hintrl.records.group import Group
from hintrl.rollout.fresh_hints import FreshHints
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.prompts import PromptBuilder
from hintrl.rollout.slot import Slot
from hintrl.runtime.background import BackgroundLoop
from hintrl.training.run_folder import RunFolder, RunManifest
from hintrl.training.user_functions import UserFunctions
from hintrl_client import AsyncInferenceClient
from hintrl_client.grading import Grader
from hintrl_engine.sampler import Sampler
from hintrl_services.common.database import Database


@dataclass(frozen=True)
class RunData:
    """The run's problems, and how they become prompts."""

    order: DataOrder
    eval_sets: list[EvalSet]
    prompts: PromptBuilder
    prompt_limit: int
    hashes: dict[str, str]
    """Hashes of the data, which a resume compares."""
    checks: dict[str, Any]
    """The slow checks that the data has passed, which a resume may skip."""
    sources: Sources
    needs_details: NeedsDetails
    """Whether the grader or a bonus reads more of a problem than its question and answer."""
    reader: DataConfig
    """The settings that the problems were read with, which know the run's graders."""

    def step_rows(
        self,
        step: int,
        groups: Sequence[Group],
        reports: Mapping[tuple[int, int], GroupReport],
        metrics: Mapping[str, float],
        *,
        tokens: bool,
    ) -> StepRows:
        return StepRows.of(
            step,
            groups,
            reports,
            metrics,
            self.prompts,
            tokens=tokens,
            file_names=self.sources.file_names,
            needs_details=self.needs_details,
        )


@dataclass(frozen=True)
class Connections:
    """The run's services and its audit. The asynchronous ones are called on `background`."""

    background: BackgroundLoop
    database: Database
    grader: Grader
    eval_grader: Grader
    bonuses: Sequence[Bonus]
    hints: HintLookup | None
    fresh_hints: FreshHints | None
    inference: AsyncInferenceClient | None


@dataclass(frozen=True)
class PreparedRun:
    config: Config
    folder: RunFolder
    functions: UserFunctions
    data: RunData
    connections: Connections
    previous: RunManifest | None
    """The manifest of the run that this one resumes."""

    def generator(self, sampler: Sampler) -> RolloutGenerator:
        grader, bonuses = self.connections.grader, self.connections.bonuses
        return RolloutGenerator.for_training(sampler, grader, self.data.prompts, self.config.rollout, bonuses)

    def slot_factory(self, generator: RolloutGenerator) -> partial[Slot]:
        """Returns a function from a step, an index and a problem to their Slot."""
        hints, fresh, limit = self.connections.hints, self.connections.fresh_hints, self.data.prompt_limit
        return partial(
            Slot, config=self.config, generator=generator, hints=hints, prompt_limit=limit, fresh_hints=fresh
        )
