"""Conversion of the tables of other libraries, such as Polars and Arrow, to pandas."""

from typing import Any

import narwhals as nw
import numpy as np
lazy import pandas as pd


def is_frame(data: Any) -> bool:
    """Return whether `data` is a table with named columns, of any library that Narwhals supports."""
    return nw.dependencies.is_pandas_dataframe(data) or isinstance(_wrap_native(data), nw.DataFrame | nw.LazyFrame)


def convert_to_pandas(data: Any) -> Any:
    """Return a table or a column as a pandas DataFrame or Series, and anything else unchanged."""
    wrapped = _wrap_native(data)
    if not isinstance(wrapped, nw.DataFrame | nw.LazyFrame | nw.Series):
        return data
    # Convert through NumPy, because the libraries' own `to_pandas` methods require PyArrow.
    if isinstance(wrapped, nw.Series):
        return pd.Series(_convert_column(wrapped), name=wrapped.name)
    frame = wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped
    return pd.DataFrame({column.name: _convert_column(column) for column in frame.iter_columns()})


def _convert_column(column: nw.Series[Any]) -> np.ndarray:
    # Arrow's dictionary arrays lose their nulls in `to_numpy`.
    if column.dtype == nw.Categorical:
        return np.array(column.to_list(), object)
    return column.to_numpy()


def _wrap_native(data: Any) -> Any:
    """Return the Narwhals wrapper of a non-pandas table or column, and any other object unchanged."""
    # Pandas allows repeated column names, which Narwhals rejects.
    if nw.dependencies.is_pandas_dataframe(data) or nw.dependencies.is_pandas_series(data):
        return data
    # Narwhals accepts Arrow's Table, but not its RecordBatch.
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow and isinstance(data, pyarrow.RecordBatch):
        data = pyarrow.Table.from_batches([data])
    return nw.from_native(data, allow_series=True, pass_through=True)
