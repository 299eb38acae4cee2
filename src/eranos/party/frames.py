"""Take rows the way scikit-learn users give them: X, and perhaps y apart."""

import os
from typing import Any

import numpy as np

from eranos.errors import InputError
from eranos.study.terms import Study
from eranos.tables.names import name_key
from eranos.tables.source import Table, TableFile


def as_table(study: Study, x: Any, y: Any = None) -> Table:
    """A bare array has the study's features in order. `y` is matched to the rows by position."""
    if isinstance(x, TableFile | str | os.PathLike):
        if y is not None:
            raise InputError("A file must hold its own target column. Leave y out.")
        return x

    import pandas as pd

    if not isinstance(x, pd.DataFrame):
        # As objects, so that numbers beside text are not turned into text of a fixed width.
        array = x if isinstance(x, np.ndarray) else np.array(x, dtype=object)
        if array.ndim != 2 or array.shape[1] != len(study.features):
            raise InputError(
                f"X has shape {array.shape}, and the study has {len(study.features)} features. "
                "Give a DataFrame, or an array with one column for each, in the study's order."
            )
        x = pd.DataFrame(array, columns=list(study.features))
    if y is None:
        return x
    target, name = np.asarray(y), study.target.column
    if target.shape not in ((len(x),), (len(x), 1)):
        raise InputError(f"X has {len(x):,} rows and y has shape {target.shape}. Give one y a row.")
    frame = x.loc[:, [name_key(str(column)) != name_key(name) for column in x.columns]].copy()
    frame[name] = target.ravel()
    return frame
