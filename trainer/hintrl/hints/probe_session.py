"""Opens a run's model, prompts, services and audit without its optimizer, to sample and score but not train."""

import logging
import random
import uuid
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import sqlalchemy as sa
from more_itertools import chunked

from hintrl.audit import tables
from hintrl.audit.query import locate_or_create
from hintrl.audit.writer import AuditWriter, RunInfo, record_run
from hintrl.config.settings import Config
from hintrl.data.overlap import deduplicate
from hintrl.metrics.report import GroupReport
from hintrl.objectives.advantages import standardised
from hintrl.records.group import Group
from hintrl.records.training_sample import Response
from hintrl.rollout.generator import RolloutGenerator
from hintrl.rollout.guidance import get_guidance
from hintrl.rollout.hint_lookup import HintLookup
from hintrl.rollout.slot import Slot
from hintrl.runtime.progress import Progress
from hintrl.stack.services import Connector
from hintrl.training.preflight import StartMode, prepare
from hintrl.training.prepared_run import PreparedRun
from hintrl.training.resuming import digest
from hintrl.training.user_functions import UserFunctions
from hintrl_client.concurrently import concurrently
from hintrl_services.common.database import Database

if TYPE_CHECKING:
    from hintrl.learner.scorer import Scorer

log = logging.getLogger(__name__)

_MICRO_BATCH_TOKENS = 4096
_WORK = "the settings, the model and the options"

T = TypeVar("T")
GroupReports = dict[tuple[int, int], GroupReport]
"""Maps a group's slot and stage to its report."""


def _standardised(group: Group) -> Group:
    values = standardised([rollout.total_reward for rollout in group.rollouts])
    return replace(group, rollouts=tuple(replace(r, advantage=a) for r, a in zip(group.rollouts, values, strict=True)))


@dataclass
class ProbeSession:
    run: PreparedRun
    generator: RolloutGenerator
    scorer: "Scorer | None"
    """None if Affinity is not wanted."""
    hints: HintLookup
    audit: AuditWriter
    progress: Progress

    def batches(self, count: int | None, size: int) -> Iterator[list[Slot]]:
        """Yields the slots of `count` random training problems. Each batch is a step in the audit."""
        problems, new_slot = deduplicate(self.run.data.order.problems), self.run.slot_factory(self.generator)
        chosen = random.Random(self.run.config.seed).sample(problems, min(count or len(problems), len(problems)))
        self.progress.begin("sampling", len(chosen))
        for step, batch in enumerate(chunked(chosen, size), 1):
            yield [new_slot(step, index, problem) for index, problem in enumerate(batch)]
            self.progress.advance(len(batch))

    def map_slots(self, slots: Sequence[Slot], work: Callable[[Slot], Coroutine[Any, Any, T]]) -> list[T]:
        return self.run.connections.background.run(concurrently(map(work, slots)))

    def score(self, groups: Sequence[Group]) -> GroupReports:
        """Returns the Affinity and the hint gap of each group that has a right answer."""
        if self.scorer is None:
            return {}
        valid = [_standardised(group) for group in groups if group.valid]
        # Groups may be stages of one slot, so they are numbered anew.
        responses = [
            Response(number, index, group.plain_prompt, rollout.sample.tokens)
            for number, group in enumerate(valid)
            for index, rollout in enumerate(group.rollouts)
        ]
        logprobs = self.scorer.score_all(responses, self.run.config.learner.micro_batch_tokens or _MICRO_BATCH_TOKENS)
        return {
            (g.slot, g.stage): GroupReport.of(g, {index: logprobs[number, index] for index in range(len(g.rollouts))})
            for number, g in enumerate(valid)
        }

    def record(self, step: int, groups: Sequence[Group], reports: GroupReports, metrics: dict[str, float]) -> None:
        tokens = self.run.config.audit.tokens
        self.audit.record_step(self.run.data.step_rows(step, groups, reports, metrics, tokens=tokens))


def _hash_work(config: Config, run: PreparedRun, options: object) -> str:
    """Returns a hash of all that decides what a session samples, but for its services' addresses and today's date."""
    from hintrl_engine import model_files

    settings = {key: value for key, value in config.public().items() if key not in ("services", "audit")}
    weights = model_files.digests(model_files.weight_files(run.config.model.source))
    return digest([settings, run.data.hashes, weights, options])


def _unfinished_key(database: Database, purpose: str, work: str) -> str | None:
    """Returns the key of the audit's last session on the same work, unless it finished."""
    runs = tables.runs
    database.migrate(tables.MIGRATIONS, tables.VERSION_TABLE)
    with database.transaction() as connection:
        query = sa.select(runs.c.key, runs.c.status, runs.c.inputs).filter_by(method=purpose).order_by(runs.c.id)
        same = [row for row in connection.execute(query) if (row.inputs or {}).get(_WORK) == work]
    return same[-1].key if same and same[-1].status != "finished" else None


@contextmanager
def open_probe_session(
    config: Config, purpose: str, db: str | None, progress: Progress, *, scores: bool = True, options: object = None
) -> Iterator[ProbeSession]:
    """Opens a session. Its audit is `db`, or `audit.url`, or in a folder beside `output`, which is left free.

    Unless it `scores`, it loads no model beside a remote sampler. Given its command's `options`, it continues an
    unfinished session that had the same ones.
    """
    with ExitStack() as stack:
        run = stack.enter_context(prepare(config, StartMode.NEVER, UserFunctions(get_guidance("hint")), progress))
        beside = f"{Path(config.output).expanduser().absolute()}-{purpose}"
        database = stack.enter_context(closing(Database(locate_or_create(db or config.audit.url or beside))))
        progress.begin("loading the model")

        from hintrl.learner.scorer import Scorer
        from hintrl.sampling.standalone import load_policy, open_sampler

        model = load_policy(config.model.source, config.model) if scores else None
        scorer = Scorer(model, config.rollout.temperature, config.learner.logit_chunk) if model else None
        connector = Connector(stack, run.connections.background, config.services.retry_for)
        sampler, _ = open_sampler(connector, config.model.source, config, run.data.prompts, model)
        key, inputs = uuid.uuid4().hex, dict(run.data.hashes)
        if options is not None:
            inputs[_WORK] = _hash_work(config, run, options)
            key = _unfinished_key(database, purpose, inputs[_WORK]) or key
        name = f"{config.run_name}-{purpose}"
        info = RunInfo(key, name, purpose, config.model.name, run.config.public(), inputs=inputs)
        audit = stack.enter_context(record_run(database, info, config.services.retry_for))
        if audit.start:
            log.info("continuing the run %d of %s, which did not finish", audit.run_id, database.name)
        assert run.connections.hints is not None  # the guidance `hint` connects to the hint service
        yield ProbeSession(run, run.generator(sampler), scorer, run.connections.hints, audit, progress)
