"""The rows of a Parquet file. This needs the `parquet` extra."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import ArrowException, parquet

__all__ = ["ArrowException", "read_parquet"]

_BATCH_ROWS = 512


def read_parquet(file: BinaryIO) -> tuple[int, Iterator[dict[str, Any]]]:
    """How many rows the file has, and the rows, which are read as they are needed."""
    table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
    # Python's times stop at microseconds.
    schema = pa.schema(
        field.with_type(pa.timestamp("us", field.type.tz)) if pa.types.is_timestamp(field.type) else field
        for field in table.schema_arrow
    )
    batches = table.iter_batches(_BATCH_ROWS, use_threads=False)
    records = chain.from_iterable(batch.cast(schema, safe=False).to_pylist() for batch in batches)
    return table.metadata.num_rows, records
