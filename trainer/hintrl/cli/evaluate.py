"""`hintrl eval`."""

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
    from hintrl.cli.task import TaskOrigin, eval_reader, open_eval_grading
    from hintrl.config import unread
    from hintrl.data.suites import load_benchmarks
    from hintrl.evaluation.eval_sets import prepare_eval_sets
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
    origin = TaskOrigin(config_file, overrides or (), run_settings, baseline_settings)

    with ExitStack() as stack:
        background = stack.enter_context(BackgroundLoop())
        grading = open_eval_grading(stack, background, config, origin)
        unread.warn_of_changed(config, unread.in_grading(config, has_function=grading.has_function))
        reader_config = eval_reader(reader_config, config, origin, has_function=grading.has_function)
        config = config.model_copy(update={"reward": grading.config})
        benchmarks = load_benchmarks([*data, *(more_data or ())], grading.for_reading(reader_config))
        problems = [problem for benchmark in benchmarks for problem in benchmark.problems]
        grader = grading.grader(problems, config.eval.extraction)
        sources = background.run(source_hashes(grader, (), problems))
        eval_sets = background.run(prepare_eval_sets(benchmarks, config, grader))

        from hintrl.evaluation.standalone import dated_prompts, evaluate_model, load_eval_prompts

        builders = load_eval_prompts(models, config, eval_sets)
        database = stack.enter_context(closing(Database(locate_or_create(db))))
        builders = dated_prompts(builders, models, config, origin.run_settings.get("prompt", {}).get("date"), database)
        progress = stack.enter_context(show_progress())
        results = [
            evaluate_model(each, config, prompts, eval_sets, grader, sources, database, background, progress)
            for each, prompts in zip(models, builders, strict=True)
        ]
    labels = [f"{baseline} (baseline)", model] if baseline else [model]
    scores = dict(zip(labels, map(score, results), strict=True))
    if baseline:
        scores[DIFFERENCE] = compare(results[1], results[0])
    print_report(scores, [eval_set.suite for eval_set in eval_sets], fmt)
    log.info("every sample is in the table evaluation_samples of %s", database.name)
