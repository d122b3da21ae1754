"""Evaluates a saved model. Each model and choice of settings is one run in the audit, which a repeat continues."""

import datetime
import hashlib
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import sqlalchemy as sa

from hintrl.audit import tables
from hintrl.audit.writer import RunInfo, record_run
from hintrl.config import unread
from hintrl.config.settings import SamplingConfig
from hintrl.evaluation.eval_sets import EvalSet, check_eval_prompts
from hintrl.evaluation.evaluator import Evaluator, samples_at_once
from hintrl.evaluation.log import EvaluationLog
from hintrl.evaluation.scores import EvalResult
from hintrl.rollout.prompts import PromptBuilder, load_prompts
from hintrl.runtime.background import BackgroundLoop
from hintrl.runtime.progress import Progress
from hintrl.sampling.standalone import open_sampler
from hintrl.stack.services import Connector
from hintrl_client import AsyncInferenceClient
from hintrl_client.grading import Grader
from hintrl_engine import model_files
from hintrl_engine.model.loading import local_device, resolve_precision
from hintrl_engine.model_source import ModelSource
from hintrl_services.common.database import Database

log = logging.getLogger(__name__)

METHOD = "eval"


def _fingerprint(
    config: SamplingConfig, source: ModelSource, prompts: PromptBuilder, sampler: object, grader: str
) -> str:
    """Returns a hash of everything that could change a sample or its verdict."""
    parts = [source, *filter(None, [model_files.adapter_base(source)])]
    weights = [model_files.digests(model_files.weight_files(part)) for part in parts]
    model = [weights, model_files.load_config(source).to_json_string(), model_files.adapter_settings(source)]
    if code := model_files.code_files(parts[-1]):
        model.append(repr(sorted(code.items())))
    text = [prompts.definition(), sorted(prompts.stop)]
    max_tokens = config.eval_max_tokens
    unset = set() if config.eval.top_p < 1 or config.eval.top_k else {"top_p", "top_k"}
    settings = [config.seed, max_tokens, config.eval.model_dump(exclude={"every", "max_tokens", *unset}), grader]
    return hashlib.sha256(repr([model, text, settings, sampler]).encode()).hexdigest()[:32]


def _describe_sampler(config: SamplingConfig, connector: Connector) -> object:
    """Returns which engine samples, and in what precision. `auto` depends on the machine."""
    if url := config.services.inference_url:
        client = connector.connect(AsyncInferenceClient, url)()
        return connector.background.run(client.model()).model_dump(exclude={"id", "context", "base_checksum"})
    if config.vllm.replicas:
        vllm = config.public()["vllm"]
        return [config.model.precision, vllm["command"], vllm["args"]]
    return resolve_precision(config.model.precision, local_device())


def _first_date(database: Database) -> str | None:
    """Returns the date in the prompts of the audit's first evaluation that had one.

    Later ones use it too, so that they can be compared, and can continue on another day.
    """
    runs = tables.runs
    with database.transaction() as connection:
        if not sa.inspect(connection).has_table(runs.name):
            return None
        configs = connection.scalars(sa.select(runs.c.config).filter_by(method=METHOD).order_by(runs.c.id)).all()
    return next(filter(None, (config["prompt"].get("date") for config in configs)), None)


def load_eval_prompts(
    models: Sequence[ModelSource], config: SamplingConfig, eval_sets: Sequence[EvalSet]
) -> list[PromptBuilder]:
    """Returns each model's prompts. It raises if a problem does not fit a model's context."""
    loaded = [load_prompts(model, config.prompt, config.rollout.stop_tokens) for model in models]
    for prompts, context in loaded:
        check_eval_prompts(eval_sets, prompts, config.prompt.max_tokens, context)
    return [prompts for prompts, _ in loaded]


def dated_prompts(
    builders: list[PromptBuilder],
    models: Sequence[ModelSource],
    config: SamplingConfig,
    run_date: str | None,
    database: Database,
) -> list[PromptBuilder]:
    """Gives all the models one date, if a chat template prints one and `prompt.date` is unset."""
    is_dated = any(prompts.date for prompts in builders)
    unread.warn_of_changed(config, unread.in_prompts(dated=is_dated))
    if not is_dated or config.prompt.date:
        return builders
    prompt = config.prompt.dated(run_date or _first_date(database) or datetime.date.today())
    log.info("the date in the prompts is %s (prompt.date)", prompt.date)
    return [load_prompts(model, prompt, config.rollout.stop_tokens)[0] for model in models]


def _is_stored(database: Database, key: str, eval_sets: Sequence[EvalSet]) -> bool:
    """Returns whether the evaluation with this key has the samples of every problem."""
    samples = tables.evaluation_samples
    query = sa.select(samples.c.dataset, samples.c.item).distinct().join(tables.runs).where(tables.runs.c.key == key)
    with database.transaction() as connection:
        stored = set(connection.execute(query).tuples()) if sa.inspect(connection).has_table(samples.name) else set()
    return all((each.suite.title, item) in stored for each in eval_sets for item in each.problems)


def evaluate_model(
    model: ModelSource,
    config: SamplingConfig,
    prompts: PromptBuilder,
    eval_sets: Sequence[EvalSet],
    grader: Grader,
    sources: Mapping[str, str],
    database: Database,
    background: BackgroundLoop,
    progress: Progress,
) -> list[EvalResult]:
    """Scores the model on the sets, and reuses the audit's samples. `sources` has the hashes of the user's graders."""
    progress.begin(f"hashing {model}")
    stored = config.public() | {"model": config.model.model_dump() | {"name": model.name, "revision": model.revision}}
    stored["prompt"]["date"] = prompts.date and prompts.date.isoformat()
    with ExitStack() as stack:
        connector = Connector(stack, background, config.services.retry_for)
        version = background.run(grader.version("math")) + "".join(sources.values())
        key = _fingerprint(config, model, prompts, _describe_sampler(config, connector), version)
        run = RunInfo(key, str(model), METHOD, model.name, stored, inputs=sources or None)
        sampler = None
        if not _is_stored(database, key, eval_sets):
            progress.begin(f"loading {model}")
            sampler, context = open_sampler(connector, model, config, prompts)
            if context:
                check_eval_prompts(eval_sets, prompts, config.prompt.max_tokens, context)
        evaluator = Evaluator(sampler, grader, prompts, progress, config.seed, samples_at_once(config))
        audit = stack.enter_context(record_run(database, run, config.services.retry_for))
        return background.run(evaluator.run(eval_sets, EvaluationLog(audit, 0)))
