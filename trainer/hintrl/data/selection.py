"""What a run trains and is evaluated on."""

import logging
from collections.abc import Sequence

from hintrl.config.settings import DataConfig
from hintrl.data.holdout import hold_out
from hintrl.data.overlap import distinct, overlaps, several_answers
from hintrl.data.reader import read_problems
from hintrl.data.suites import Benchmark, Suite, load_benchmarks
from hintrl.records.problem import Problem

log = logging.getLogger(__name__)


def select(config: DataConfig, *, evaluating: bool) -> tuple[list[Problem], list[Benchmark]]:
    rows = read_problems(config.train, config)
    unique = distinct(rows)
    problems = rows if config.keep_repeats else unique
    if len(problems) < len(rows):
        log.info("%d repeated rows are left out; data.keep_repeats keeps them", len(rows) - len(problems))
    if rivals := several_answers(unique):
        log.warning(
            "%d questions have more than one answer, such as %s. `hintrl data convert --drop conflicts` removes them.",
            *(len(rivals), rivals[0][0].source),
        )
    benchmarks = load_benchmarks(config.eval, config) if evaluating else []
    if config.holdout:
        problems, held = hold_out(problems, config.holdout, config.holdout_seed)
        log.info("%d problems are held out", len(held := distinct(held)))
        benchmarks += [Benchmark(Suite("holdout", config.train), held)] if evaluating else []
    if benchmarks:
        _warn_of_overlap(distinct(problems), benchmarks)
    return problems, benchmarks


def _warn_of_overlap(problems: Sequence[Problem], benchmarks: Sequence[Benchmark]) -> None:
    pairs = overlaps(problems, [problem for benchmark in benchmarks for problem in benchmark.problems])
    for benchmark in benchmarks:
        own = set(benchmark.problems)
        if seen := {test: trained for trained, test in pairs if test in own}:
            test, trained = next(iter(seen.items()))
            log.warning(
                "%d problems of %s overlap with the training data, which inflates its score: %s is %s. "
                "`hintrl data convert --drop overlap` removes them.",
                *(len(seen), benchmark.suite.title, test.source, trained.source),
            )
