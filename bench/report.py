"""Tables of figures, and their Markdown form."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

import numpy as np

PROBLEM = "problem"
"""The column for what went wrong in a row. Any entry in it fails the command."""
REMARK = "remark"
MEAN = "geometric mean"
TEXT_LIMIT = 300


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(statistics.median(values), min(values), max(values))

    @classmethod
    def of_ratios(cls, numerators: Iterable[float], denominators: Iterable[float]) -> Self:
        """Pairs the figures of one round, so that a drift in the machine's speed cancels."""
        return cls.of([top / bottom for top, bottom in zip(numerators, denominators, strict=True)])


Cell = str | float | Spread
Row = dict[str, Cell]


def append_text(row: Row, column: str, text: str) -> None:
    row[column] = f"{row[column]}; {text}" if column in row else text


def cell_text(cell: Cell) -> str:
    if isinstance(cell, Spread):
        return f"{cell.median:.2f} ({cell.low:.2f} to {cell.high:.2f})"
    if isinstance(cell, str):
        return " ".join(cell.split())[:TEXT_LIMIT].replace("|", "\\|")
    if isinstance(cell, int):
        return f"{cell:,}"
    if 0 < abs(cell) < 1e-3:
        return f"{cell:.1e}"
    return np.format_float_positional(cell, precision=3, fractional=False, trim="-")


@dataclass
class Table:
    title: str
    note: str = ""
    rows: list[Row] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(PROBLEM in row for row in self.rows)

    @contextmanager
    def row(self, name: str, column: str = "model") -> Iterator[Row]:
        """Adds a row. An error while it is filled is reported in it, so other rows still get measured."""
        row: Row = {column: name}
        self.rows.append(row)
        try:
            yield row
        except Exception as error:
            append_text(row, PROBLEM, str(error) or type(error).__name__)

    def add_geometric_mean(self, *exact: str) -> None:
        """Of each column of ratios, which are spreads or in the columns `exact`.

        Rows with a problem are left out, and a mean that lacks rows says so.
        """
        ratios: dict[str, list[float]] = {}
        for row in self.rows:
            for column, cell in row.items():
                if PROBLEM not in row and (isinstance(cell, Spread) or column in exact):
                    ratios.setdefault(column, []).append(
                        cell.median if isinstance(cell, Spread) else float(cell)
                    )
        if ratios and len(self.rows) > 1:
            mean: Row = {"model": MEAN}
            for column, values in ratios.items():
                mean[column] = statistics.geometric_mean(values)
                if len(values) < len(self.rows):
                    append_text(mean, REMARK, f"{column}: {len(values)} of {len(self.rows)} models")
            self.rows.append(mean)

    def markdown(self) -> str:
        fullest_first = sorted(self.rows, key=len, reverse=True)
        columns = list(dict.fromkeys(column for row in fullest_first for column in row))
        columns.sort(key=lambda column: column in (PROBLEM, REMARK))
        body = [[cell_text(row.get(column, "")) for column in columns] for row in self.rows]
        lines = [f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *body)]
        parts = (f"### {self.title}", self.note, "\n".join(lines) if self.rows else "")
        return "\n\n".join(part for part in parts if part) + "\n"
