"""`hintrl eval`."""

import datetime
import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from hintrl.cli.options import ModelName, Overrides, Temperature, TopK, TopP, reads_data

if TYPE_CHECKING:
    from hintrl.config.data_settings import ReaderConfig

log = logging.getLogger(__name__)


@reads_data
def evaluate(
    reader_config: "ReaderConfig",
    model: ModelName,
    data: Annotated[list[str], Option(metavar="FILE_OR_SUITE...", help="Files, hub ids, suites or SUITE=FILE.")],
    more_data: Annotated[list[str] | None, Argument(hidden=True)] = None,
    baseline: Annotated[str | None, Option(metavar="MODEL", help="Compare with it by a paired test.")] = None,
    config_file: Annotated[
        Path | None,
        Option("--config", help="Take the prompt, [reward] and [eval] from it. Default: MODEL's run's."),
    ] = None,
    overrides: Overrides = None,
    samples: Annotated[int | None, Option(help="Of each problem. Default: 32 for AIME, else 1.")] = None,
    limit: Annotated[int | None, Option(help="Use this many problems of each set.")] = None,
    max_tokens: Annotated[int | None, Option(help="The longest response. Default: the run's, or 4096.")] = None,
    temperature: Temperature = None,
    top_p: TopP = None,
    top_k: TopK = None,
    db: Annotated[str, Option(metavar="URL_OR_FOLDER", help="The audit that keeps the samples.")] = "runs/eval",
    fmt: Annotated[Literal["table", "markdown", "csv", "json"], Option("--format")] = "table",
) -> None:
    """Score a model, never with hints. Run it again to continue after an interruption."""
    from hintrl.audit.query import locate_or_create
    from hintrl.cli.eval_report import DIFFERENCE, print_report
    from hintrl.cli.saved_model import open_baseline, open_saved_model
    from hintrl.cli.task import open_eval_grading, reader_of_task
    from hintrl.config import unread
    from hintrl.config.loading import read_settings
    from hintrl.data.suites import load_benchmarks
    from hintrl.evaluation.eval_sets import check_eval_prompts, prepare_eval_sets
    from hintrl.evaluation.scores import compare, score
    from hintrl.rewards.recorded import source_hashes
    from hintrl.runtime.background import BackgroundLoop
    from hintrl.runtime.display import show_progress
    from hintrl_services.common.database import Database

    flags = {"samples": samples, "limit": limit, "max_tokens": max_tokens, "temperature": temperature}
    saved = open_saved_model(model, config_file, overrides or [], flags | {"top_p": top_p, "top_k": top_k})
    config, run_settings = saved.config, saved.manifest
    unread.warn_of_eval_overrides(config, overrides or ())
    base = open_baseline(baseline, config_file or run_settings, overrides or []) if baseline else None
    models, baseline_settings = ([base.source, saved.source], base.manifest) if base else ([saved.source], None)
    of_run = read_settings(run_settings) if run_settings else {}
    is_manifest = config_file is not None and config_file.suffix == ".json"
    manifests = [path for path in (config_file if is_manifest else None, run_settings, baseline_settings) if path]
    is_set = not {"reward", "reward.function"}.isdisjoint(unread.overridden_keys(overrides or ()))
    chosen = is_set or bool(config_file and not is_manifest and config.reward.function)

    with ExitStack() as stack:
        background = stack.enter_context(BackgroundLoop())
        grading = open_eval_grading(stack, background, config, manifests, chosen=chosen)
        unread.warn_of_changed(config, unread.in_grading(config, has_function=grading.has_function))
        config = config.model_copy(update={"reward": grading.config})
        if of_run and not (chosen and grading.has_function):  # the first rules drop the columns that it may read
            reader_config = reader_config.with_reading_of(of_run)
        for file in filter(None, (config_file, run_settings or baseline_settings)):
            reader_config = reader_of_task(reader_config, file, has_function=grading.has_function)
        benchmarks = load_benchmarks([*data, *(more_data or ())], grading.for_reading(reader_config))
        problems = [problem for benchmark in benchmarks for problem in benchmark.problems]
        grader = grading.grader(problems, config.eval.extraction)
        sources = background.run(source_hashes(grader, (), problems))
        eval_sets = background.run(prepare_eval_sets(benchmarks, config, grader))

        from hintrl.evaluation.standalone import evaluate_model, first_date
        from hintrl.rollout.prompts import load_prompts

        prompt_setups = [load_prompts(each, config.prompt, config.rollout.stop_tokens) for each in models]
        for prompts, context in prompt_setups:
            check_eval_prompts(eval_sets, prompts, config.prompt.max_tokens, context)
        database = stack.enter_context(closing(Database(locate_or_create(db))))
        dated = any(prompts.date for prompts, _ in prompt_setups)
        unread.warn_of_changed(config, unread.in_prompts(dated=dated))
        if dated and not config.prompt.date:
            date = of_run.get("prompt", {}).get("date") or first_date(database) or datetime.date.today()
            prompt = config.prompt.dated(date)
            prompt_setups = [load_prompts(each, prompt, config.rollout.stop_tokens) for each in models]
            log.info("the date in the prompts is %s (prompt.date)", prompt.date)
        progress = stack.enter_context(show_progress())
        results = [
            evaluate_model(each, config, prompts, eval_sets, grader, sources, database, background, progress)
            for each, (prompts, _) in zip(models, prompt_setups, strict=True)
        ]
    labels = [f"{baseline} (baseline)", model] if baseline else [model]
    scores = dict(zip(labels, map(score, results), strict=True))
    if baseline:
        scores[DIFFERENCE] = compare(results[1], results[0])
    print_report(scores, [eval_set.suite for eval_set in eval_sets], fmt)
    log.info("every sample is in the table evaluation_samples of %s", database.name)
