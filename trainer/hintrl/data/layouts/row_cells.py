"""Gives access to one row's cells, and records which of them went into its problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.layouts.ambiguities import Doubt
from hintrl.data.layouts.cells import CellCleaner
from hintrl.data.layouts.columns import ColumnPath, Layout, cell
from hintrl_client.wire import Kind


@dataclass(frozen=True)
class Task:
    """The parts of a problem that depend on its kind."""

    question: str
    answer: str
    kind: Kind
    solution: str
    extra: dict[str, Any] = field(default_factory=dict)
    """Columns that the grader needs, in the form in which it reads them."""
    doubt: Doubt | None = None


class RowCells:
    def __init__(self, row: Mapping[str, Any], layout: Layout, config: ReaderConfig) -> None:
        self.row = row
        self.layout = layout
        self.config = config
        self.cleaner = CellCleaner(config.reading)
        self.used: set[str] = set()

    def take(self, path: ColumnPath | None) -> Any:
        """Returns a cell. Its column counts as used, unless only a part of it is taken."""
        if path is not None and len(path) == 1:
            self.used.add(path[0])
        return self.peek(path)

    def peek(self, path: ColumnPath | None) -> Any:
        return None if path is None else cell(self.row, path)

    def part(self, part: str) -> Any:
        return self.take(self.layout.fields.get(part))

    def has(self, part: str) -> bool:
        return not is_empty(self.layout.get(self.row, part))


def is_empty(value: Any) -> bool:
    return value is None or value != value or value in ([], {}) or (isinstance(value, str) and not value.strip())
