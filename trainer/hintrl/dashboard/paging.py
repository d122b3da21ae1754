"""Sorts a whole list by any of its columns, counts it, and cuts one page from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field

from hintrl.audit.rows import Row
from hintrl.reports.catalogue import StoredRun
from hintrl_client.wire import StorableText
from hintrl_services.common.errors import invalid

PAGE_ROWS = 50


class Paging(BaseModel):
    sort: StorableText = ""
    """A column's name, after a minus sign for descending order."""
    page: Annotated[int, Field(ge=1, le=10**7)] = 1

    @property
    def offset(self) -> int:
        return (self.page - 1) * PAGE_ROWS


@dataclass(frozen=True)
class Column:
    name: str
    """The field of a row by which it is sorted."""
    title: str
    is_text: bool = False
    meaning: str = ""


@dataclass(frozen=True)
class Order:
    column: Column
    descending: bool


@dataclass(frozen=True)
class Page:
    columns: Sequence[Column]
    order: Order
    number: int
    rows: list[Row]
    totals: Row
    """Sums over the whole list, with its number of rows as `count`."""

    @property
    def last(self) -> int:
        return max(1, math.ceil(int(self.totals["count"]) / PAGE_ROWS))


@dataclass(frozen=True)
class Table:
    """A list's columns. Under any order, the rows that lack a value come last."""

    columns: Sequence[Column]
    default_sort: str

    def _order(self, paging: Paging) -> Order:
        sort, by_name = paging.sort or self.default_sort, {column.name: column for column in self.columns}
        if sort.removeprefix("-") not in by_name:
            raise invalid(f"sort must be one of: {', '.join(by_name)}. A minus sign before it reverses the order")
        return Order(by_name[sort.removeprefix("-")], sort.startswith("-"))

    def page_of_query(
        self, run: StoredRun, query: str, paging: Paging, *, ties: str, sums: Sequence[str] = (), **values: object
    ) -> Page:
        """Returns a page of a query's rows. `ties` must tell all rows apart, or pages could repeat or skip some."""
        order = self._order(paging)
        key = f"lower({order.column.name})" if order.column.is_text else order.column.name
        listed, direction = f"FROM ({query}) AS listed", "DESC" if order.descending else "ASC"
        ordered = f"SELECT * {listed} ORDER BY {key} {direction} NULLS LAST, {ties}"
        rows = run.select(f"{ordered} LIMIT {PAGE_ROWS} OFFSET {paging.offset}", **values)
        if paging.page == 1 and len(rows) < PAGE_ROWS:  # the whole list is here, and need not be computed again
            totals = {"count": len(rows)} | {name: sum(row[name] or 0 for row in rows) for name in sums}
        else:
            aggregates = "".join(f", coalesce(sum({name}), 0) AS {name}" for name in sums)
            (totals,) = run.select(f"SELECT count(*) AS count{aggregates} {listed}", **values)
        return Page(self.columns, order, paging.page, rows, totals)

    def page_of_rows(self, rows: Sequence[Row], paging: Paging) -> Page:
        """Returns a page of rows that no one query gives, such as the runs of several audits. Ties keep their order."""
        order = self._order(paging)
        name = order.column.name

        def key(row: Row) -> Any:
            return row[name].casefold() if order.column.is_text else row[name]

        ordered = sorted((row for row in rows if row[name] is not None), key=key, reverse=order.descending)
        ordered += [row for row in rows if row[name] is None]
        shown = ordered[paging.offset : paging.offset + PAGE_ROWS]
        return Page(self.columns, order, paging.page, shown, {"count": len(rows)})
