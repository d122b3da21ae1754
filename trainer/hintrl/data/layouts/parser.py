"""Turns one file's rows into problems."""

import hashlib
import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.files.limits import MAX_ROW, ROW_TOO_LONG, TOO_DEEP
from hintrl.data.layouts import ambiguities, letter_columns
from hintrl.data.layouts.ambiguities import Doubt, MaybeChoice, MaybeDecimal, MaybeUnanswered, NumberedGold
from hintrl.data.layouts.columns import Layout, detect_layout
from hintrl.data.layouts.extras import extra_columns, graded_digest
from hintrl.data.layouts.guesses import Guess, Guesses
from hintrl.data.layouts.row_parser import ParsedRow, parse_row
from hintrl.data.overlap import differing_columns
from hintrl.data.rows import Faults, RowError
from hintrl.records.columns import OTHER_COLUMNS
from hintrl.records.problem import Problem
from hintrl_client.wire import KINDS_WITH_GOLD

DoubtT = TypeVar("DoubtT", bound=Doubt)


class ProblemParser:
    def __init__(self, file: str, config: ReaderConfig, *, strict: bool, exact_repeats: bool) -> None:
        """Without `exact_repeats`, a repeat shares the first row's `extra` if only an index or the like differs."""
        self._file = file
        self._config = config
        self._has_function = config.has_function
        self._strict = strict
        self._exact_repeats = exact_repeats
        self._layouts: dict[tuple[str, ...], Layout | RowError] = {}
        self._by_row: dict[bytes, tuple[ParsedRow, dict[str, Any]]] = {}
        self._by_parts: dict[bytes, tuple[ParsedRow, dict[str, Any]]] = {}
        self._waiting: list[tuple[int, Mapping[str, Any]]] = []
        self._problems: list[Problem] = []
        self._doubts: dict[int, Doubt] = {}
        self._guesses = Guesses()
        self._has_written_turns = False
        self._faults: Faults = defaultdict(list)

    def needed_columns(self, columns: Sequence[str]) -> list[str]:
        layout = self._layout(tuple(columns))
        return [] if isinstance(layout, RowError) else layout.columns

    def named_parts(self) -> set[str]:
        """Returns the parts whose columns the settings name, and some row has."""
        return {part for layout in self._layouts.values() if isinstance(layout, Layout) for part in layout.named}

    def add(self, number: int, row: Mapping[str, Any] | RowError) -> None:
        if isinstance(row, RowError):
            self._faults[str(row)].append(number)
        elif not any(row.values()):
            return
        elif isinstance(layout := self._layout(tuple(row)), RowError):
            self._faults[str(layout)].append(number)
        elif self._waiting or layout.options_in_doubt:  # the whole file must show what those columns are
            self._waiting.append((number, row))
        else:
            self._add(number, row, layout)

    def finish(self) -> tuple[list[Problem], Faults]:
        """Resolves what only the whole file can show. Returns the problems, and the faults of the other rows."""
        self._add_waiting_rows()
        problems, numbered = self._problems, self._doubted(NumberedGold)
        broken = ambiguities.resolve_numbered_golds(problems, numbered, self._config.first_option)
        ambiguities.resolve_choices(problems, self._doubted(MaybeChoice), self._guesses)
        ambiguities.check_decimal_commas(problems, list(self._doubted(MaybeDecimal)))
        ambiguities.resolve_unanswered(problems, self._doubted(MaybeUnanswered), self._guesses)
        for index in broken:
            cause = f"its answer {problems[index].answer[:40]} is none of its {len(numbered[index].options.texts)}"
            self._faults[f"{cause} options"].append(problems[index].row)
        if left_out := set(broken):
            problems = [problem for index, problem in enumerate(problems) if index not in left_out]
        if not (self._config.keep_system or self._has_written_turns):
            ambiguities.drop_shared_system_turn(problems)
        self._guesses.report(self._file)
        return self._with_digests(problems), dict(self._faults)

    def _with_digests(self, problems: list[Problem]) -> list[Problem]:
        digests: dict[int, str] = {}  # repeats share their `extra`
        for index, problem in enumerate(problems):
            if self._has_function or problem.kind not in KINDS_WITH_GOLD:
                if (key := id(problem.extra)) not in digests:
                    digests[key] = graded_digest(problem, problem.extra, has_function=self._has_function)
                problems[index] = replace(problem, graded_digest=digests[key])
        return problems

    def _doubted(self, kind: type[DoubtT]) -> dict[int, DoubtT]:
        return {index: doubt for index, doubt in self._doubts.items() if isinstance(doubt, kind)}

    def _layout(self, columns: tuple[str, ...]) -> Layout | RowError:
        if columns not in self._layouts:
            try:
                self._layouts[columns] = detect_layout(columns, self._config, strict=self._strict)
            except RowError as error:
                self._layouts[columns] = error
        return self._layouts[columns]

    def _add_waiting_rows(self) -> None:
        by_columns = defaultdict(list)
        for number, row in self._waiting:
            by_columns[tuple(row)].append((number, row))
        for columns, numbered in by_columns.items():
            if isinstance(layout := self._layouts[columns], Layout) and layout.options_in_doubt:
                self._layouts[columns] = self._settle_options(layout, numbered)
        waiting, self._waiting = self._waiting, []
        for number, row in waiting:
            self.add(number, row)

    def _settle_options(self, layout: Layout, numbered: Sequence[tuple[int, Mapping[str, Any]]]) -> Layout:
        """Returns the layout with its columns A, B, C as options, or without them."""
        rows = [row for _, row in numbered]
        guess, with_options = None, True
        if self._config.kind not in (None, "choice"):
            with_options = False
        elif self._config.kind is None and not letter_columns.answers_are_letters(layout, rows):
            with_options = self._config.first_option is not None or letter_columns.look_like_options(layout, rows)
            if with_options or letter_columns.could_be_options(layout, rows):
                guess = Guess.OPTION_COLUMNS if with_options else Guess.PLAIN_COLUMNS
        if guess:
            for number, _ in numbered:
                self._guesses.add(guess, number, ", ".join(path[0] for path in layout.option_columns.values()))
        return replace(layout, option_columns=layout.option_columns if with_options else {}, options_in_doubt=False)

    def _add(self, number: int, row: Mapping[str, Any], layout: Layout) -> None:
        try:
            parsed, extra = self._parse(row, layout)
        except (RowError, RecursionError) as error:
            self._faults[str(error) if isinstance(error, RowError) else TOO_DEEP].append(number)
            return
        for guess, detail in parsed.guesses:
            self._guesses.add(guess, number, detail)
        if parsed.doubt:
            self._doubts[len(self._problems)] = parsed.doubt
        self._has_written_turns |= layout.has_written_turns
        first = parsed.problem
        parts = (first.question, first.answer, first.kind, first.hint, first.solution)
        self._problems.append(Problem(*parts, self._file, number, first.further_hints, first.earlier_turns, extra))

    def _parse(self, row: Mapping[str, Any], layout: Layout) -> tuple[ParsedRow, dict[str, Any]]:
        """Returns the row and its `extra`. Published sets repeat rows up to 100 times, so repeats reuse the work."""
        row_key = _digest(row)
        if exact := self._by_row.get(row_key):
            return exact
        parts_key = _digest([(name, row[name]) for name in layout.consulted] + [row.get(OTHER_COLUMNS)])
        first = self._by_parts.get(parts_key)
        parsed = first[0] if first else parse_row(row, layout, self._config)
        extra = extra_columns(row, parsed.used) if self._config.reading > 1 else {}
        extra |= parsed.problem.extra
        if first is None:
            self._by_row[row_key] = self._by_parts[parts_key] = parsed, extra
        elif not self._exact_repeats and self._are_alike(parsed, first[1], extra):
            return first
        return parsed, extra

    def _are_alike(self, parsed: ParsedRow, one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
        """Returns whether two rows of one problem differ in no column that matters."""
        problem = parsed.doubt.problem if isinstance(parsed.doubt, MaybeUnanswered) else parsed.problem
        if self._has_function or problem.kind not in KINDS_WITH_GOLD:
            first, second = (graded_digest(problem, extra, has_function=self._has_function) for extra in (one, other))
            if first != second:
                return False
        return not differing_columns(one, other)


def _digest(cells: object) -> bytes:
    if len(dumped := pickle.dumps(cells)) > MAX_ROW:
        raise RowError(ROW_TOO_LONG)
    return hashlib.sha256(dumped).digest()
