"""Reads Parquet files and other Arrow tables, a batch at a time."""

import logging
from collections.abc import Iterable
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from hintrl.data.files.limits import MAX_ROW, ROW_TOO_LONG, check_expansion
from hintrl.data.rows import NumericText, Request, Rows
from hintrl_client import InputError

log = logging.getLogger(__name__)

BATCH_ROWS = 1024


def parquet_rows(request: Request, file: BinaryIO) -> Rows:
    try:
        parquet = pq.ParquetFile(file)
        columns = columns_to_read(request, parquet.schema_arrow)
        _check_sizes(request, parquet.metadata, columns)
        yield from arrow_rows(request, parquet.iter_batches(BATCH_ROWS, columns=columns))
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"{request.name} is a damaged Parquet file: {error}") from error


def columns_to_read(request: Request, schema: Any) -> list[str]:
    """Returns all columns but the binary ones, such as pictures, which are large and have no JSON type."""
    needed = request.pick(schema.names)
    if request.config.reading == 1:
        return needed or list(schema.names)
    binary = [field.name for field in schema if _is_binary(field.type) and field.name not in needed]
    if binary:
        log.warning("%s: the columns %s hold binary data, and are left out", request.name, ", ".join(binary))
    return [name for name in schema.names if name not in binary]


def arrow_rows(request: Request, batches: Iterable[Any]) -> Rows:
    return enumerate(chain.from_iterable(_rows(request, batch) for batch in batches), 1)


def _is_binary(kind: Any) -> bool:
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return True
    return any(_is_binary(kind.field(index).type) for index in range(kind.num_fields))


def _check_sizes(request: Request, metadata: Any, columns: list[str]) -> None:
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in columns or chunk.path_in_schema.partition(".")[0] in columns:
                check_expansion(request.name, chunk.total_compressed_size, chunk.total_uncompressed_size)
                if chunk.total_uncompressed_size > MAX_ROW * (group.num_rows + 1):
                    raise InputError(f"{request.name}, a cell of {chunk.path_in_schema}: {ROW_TOO_LONG}.")


def _rows(request: Request, batch: Any) -> list[dict[str, Any]]:
    names, columns = batch.schema.names, []
    for name, column in zip(names, batch.columns, strict=True):
        try:
            columns.append(_cells(column, request.config.reading))
        except (OverflowError, ValueError) as error:  # a date past the year 9999, or text that is not UTF-8
            raise InputError(f"{request.name}: its column {name!r} cannot be read ({error}). Remove it.") from error
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _cells(column: Any, reading: int) -> list[Any]:
    """Returns the column's values. Floats go through text, or a 32-bit 0.1 would be 0.10000000149011612."""
    if pa.types.is_floating(column.type):
        texts = column.cast(pa.string()).to_pylist()
        return [None if text in (None, "nan") else _float_text(text) for text in texts]
    if reading > 1 and column.type == pa.list_(pa.float32()):
        column = column.cast(pa.list_(pa.string())).cast(pa.list_(pa.float64()))
    return list(column.to_pylist())


def _float_text(text: str) -> NumericText:
    return NumericText(f"{text}.0" if text.lstrip("-").isdecimal() else text)
