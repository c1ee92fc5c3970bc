"""How results show themselves in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from html import escape
from typing import Any

lazy import pandas as pd

_MAX_ROWS, _MAX_COLUMNS, _MAX_CELL_WIDTH = 20, 10, 60


class TableReprMixin(ABC):
    """A mixin whose `repr` is a title and a short table, in a terminal and in a notebook."""

    @abstractmethod
    def _build_table(self) -> tuple[str, pd.DataFrame]:
        """Return the title and the table."""

    def __repr__(self) -> str:
        title, table = self._format_table()
        return f"{title}\n{table.to_string(index=False, max_rows=_MAX_ROWS, max_cols=_MAX_COLUMNS)}"

    def _repr_html_(self) -> str:
        title, table = self._format_table()
        # Without these classes, a notebook would read dollar signs in a user's text as mathematics.
        html = table.to_html(index=False, max_rows=_MAX_ROWS, max_cols=_MAX_COLUMNS, border=0)
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(title)}</b>{html}</div>'

    def _format_table(self) -> tuple[str, pd.DataFrame]:
        title, table = self._build_table()
        return title, table.astype(object).map(_format_cell)


def build_value_table(figures: Mapping[str, Any]) -> pd.DataFrame:
    """Return a table of names and values, without the values that are None."""
    rows = [(name.replace("_", " "), value) for name, value in figures.items() if value is not None]
    return pd.DataFrame(rows, columns=["", "value"], dtype=object)


def _format_cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    text = f"{value:.4g}" if isinstance(value, float) and abs(value) < 1000 else str(value)
    return text if len(text) <= _MAX_CELL_WIDTH else f"{text[: _MAX_CELL_WIDTH - 3]}..."
