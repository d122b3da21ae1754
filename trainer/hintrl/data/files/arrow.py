"""Reads Parquet files and other Arrow tables, a batch at a time and only the columns that are needed."""

from collections.abc import Iterable
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hintrl.data.rows import ColumnPicker, NumericText, Rows
from hintrl_client import InputError

BATCH_ROWS = 4096


def parquet_rows(name: str, file: BinaryIO, pick: ColumnPicker) -> Rows:
    try:
        parquet = pq.ParquetFile(file)
        yield from arrow_rows(parquet.iter_batches(BATCH_ROWS, columns=pick(parquet.schema_arrow.names) or None))
    except pa.ArrowException as error:
        raise InputError(f"{name} is a damaged Parquet file: {error}") from error


def arrow_rows(batches: Iterable[Any]) -> Rows:
    return enumerate(chain.from_iterable(map(_rows, batches)), 1)


def _rows(batch: Any) -> list[dict[str, Any]]:
    names = batch.schema.names
    return [dict(zip(names, cells, strict=True)) for cells in zip(*map(_cells, batch.columns), strict=True)]


def _cells(column: Any) -> list[Any]:
    if not pa.types.is_floating(column.type):
        return list(column.to_pylist())
    # As a Python float, a 32-bit 0.1 would be 0.10000000149011612.
    return [None if text in (None, "nan") else NumericText(text) for text in column.cast(pa.string()).to_pylist()]
