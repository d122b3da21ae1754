"""Writes an export as Parquet, CSV or JSON Lines."""

import io
from itertools import chain
from pathlib import Path
from typing import IO

from hintrl.cli.tables import write_csv
from hintrl.data.writer import open_output, write_lines
from hintrl.reports.export import Export, Messages

_ROW_GROUP_SIZE = 10_000


def write_export(export: Export, fmt: str, path: Path | None) -> None:
    with open_output(path) as file:
        if fmt == "parquet":
            _write_parquet(export, file)
        elif fmt == "jsonl":
            write_lines(chain.from_iterable(export.batches), file)
        else:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            write_csv(list(export.columns), (list(row.values()) for row in chain.from_iterable(export.batches)), text)
            text.detach()


def _write_parquet(export: Export, file: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    turns = pa.list_(pa.struct({"role": pa.string(), "content": pa.string()}))
    types = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_(), Messages: turns}
    schema = pa.schema({name: types[kind] for name, kind in export.columns.items()})
    with pq.ParquetWriter(file, schema) as writer:
        rows = []
        for batch in export.batches:
            rows += batch
            if len(rows) >= _ROW_GROUP_SIZE:
                writer.write_table(pa.Table.from_pylist(rows, schema))
                rows = []
        writer.write_table(pa.Table.from_pylist(rows, schema))
