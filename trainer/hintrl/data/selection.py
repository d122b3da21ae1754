"""Loads a run's training problems and test sets."""

import hashlib
import logging
from collections.abc import Sequence

from hintrl.config.data_settings import DataConfig
from hintrl.data.overlap import deduplicate, overlaps, warn_of_unseen_columns, with_several_answers, words
from hintrl.data.reader import read_files
from hintrl.data.suites import Benchmark, Suite, load_benchmarks
from hintrl.records.problem import Problem
from hintrl_client import InputError

log = logging.getLogger(__name__)


def load_run_data(config: DataConfig, *, evaluating: bool) -> tuple[list[Problem], list[Benchmark]]:
    rows = read_files(config.train_files, config, exact_repeats=config.keep_repeats)
    unique = deduplicate(rows)
    problems = rows if config.keep_repeats else unique
    if len(problems) < len(rows):
        log.info("%d repeated rows are left out; data.keep_repeats keeps them", len(rows) - len(problems))
    warn_of_unseen_columns(rows)
    if conflicts := with_several_answers(unique):
        advice = "`hintrl data convert --drop conflicts` removes them."
        log.warning(f"{len(conflicts)} questions have more than one answer, such as {conflicts[0][0].source}. {advice}")
    benchmarks = load_benchmarks(config.eval, config) if evaluating else []
    if config.holdout:
        problems, held = _hold_out(problems, config.holdout, config.holdout_seed)
        held = deduplicate(held)
        log.info("%d problems are held out", len(held))
        if evaluating:
            benchmarks.append(Benchmark(Suite("holdout", ", ".join(config.train_files)), held))
    if benchmarks:
        _warn_of_overlap(deduplicate(problems), benchmarks)
    return problems, benchmarks


def _hold_out(problems: Sequence[Problem], size: float, seed: int) -> tuple[list[Problem], list[Problem]]:
    """Returns the training and the test split. `size` is a share if it is below 1, and otherwise a count.

    The split does not depend on the rows' order, and questions that differ only in typesetting stay together.
    """
    hashes = [hashlib.sha256(f"{seed}:{''.join(words(problem))}".encode()).digest() for problem in problems]
    order = sorted(set(hashes))
    count = int(size) if size >= 1 else max(1, round(size * len(order)))
    if count >= len(order):
        raise InputError(f"data.holdout = {size:g} leaves none of the {len(order)} questions to train on")
    held = set(order[:count])
    pairs = list(zip(problems, hashes, strict=True))
    return [p for p, digest in pairs if digest not in held], [p for p, digest in pairs if digest in held]


def _warn_of_overlap(problems: Sequence[Problem], benchmarks: Sequence[Benchmark]) -> None:
    pairs = overlaps(problems, [problem for benchmark in benchmarks for problem in benchmark.problems])
    for benchmark in benchmarks:
        tests = set(benchmark.problems)
        if seen := {test: trained for trained, test in pairs if test in tests}:
            test, trained = next(iter(seen.items()))
            log.warning(
                f"{len(seen)} problems of {benchmark.suite.title} overlap with the training data, which inflates its "
                f"score: {test.source} is {trained.source}. `hintrl data convert --drop overlap` removes them."
            )
