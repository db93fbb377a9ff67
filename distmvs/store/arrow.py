"""NumPy to Arrow and back. The converters of pyarrow import pandas, which costs a process a third of a second."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

_DTYPES = {pa.from_numpy_dtype(dtype): dtype for dtype in map(np.dtype, ("f8", "f4", "i4", "u1"))}


def as_table(columns: Mapping[str, np.ndarray], schema: pa.Schema) -> pa.Table:
    arrays = []
    for field in schema:
        values = np.ascontiguousarray(columns[field.name], _DTYPES[field.type]).reshape(-1)
        arrays.append(pa.Array.from_buffers(field.type, len(values), [None, pa.py_buffer(values)]))
    return pa.Table.from_arrays(arrays, schema=schema)


def as_numpy(column: pa.ChunkedArray) -> np.ndarray:
    """[N] from a stored column, which has no nulls. It may be read-only."""
    dtype = _DTYPES[column.type]
    chunks = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in column.chunks
        if len(chunk)
    ]
    return chunks[0] if len(chunks) == 1 else np.concatenate([np.empty(0, dtype), *chunks])


def required(**types: pa.DataType) -> pa.Schema:
    return pa.schema([pa.field(name, kind, nullable=False) for name, kind in types.items()])
