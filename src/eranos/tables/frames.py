"""Read a DataFrame in the same chunks as a file."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from eranos.tables.names import locate
from eranos.tables.source import Chunk, Source, Wanted

CHUNK_CELLS = 2**20


def open_frame(frame: pd.DataFrame, wanted: Wanted, name: str) -> Source:
    positions = locate([str(column) for column in frame.columns], wanted, name)
    step = max(CHUNK_CELLS // len(positions), 1)

    def chunks(_: Collection[str]) -> Iterator[Chunk]:
        for start in range(0, len(frame), step):
            part = frame.iloc[start : start + step]
            yield Chunk({column: _cells(part.iloc[:, at]) for column, at in positions.items()})

    return Source(name, list(positions), chunks)


def _cells(series: pd.Series) -> pa.Array:
    """Numbers stay numbers. All else becomes text, so that no cell's type affects another's."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        values = series.to_numpy(np.float64 if series.dtype.kind == "f" else None)
        return pa.array(values, from_pandas=True)
    return pa.array(series.astype("string").to_numpy(object, na_value=None), pa.string())
