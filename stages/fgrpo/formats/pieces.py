"""A table of numbered rows that is made in pieces, by any process and in any order."""

from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fgrpo.files import atomic
from fgrpo.formats.problems import read_table

ROW = "row"


class Pieces:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def store(self, table: pl.DataFrame) -> None:
        """Saves a piece, which must be sorted by its column `ROW`."""
        if len(table):
            _write(self._folder / f"{table[ROW][0]}-{table[ROW][-1]}.parquet", table)

    @property
    def files(self) -> list[Path]:
        return sorted(self._folder.glob("*.parquet"))

    def missing(self, total: int) -> NDArray[np.int64]:
        """The rows that no piece holds. A damaged piece is deleted, and so made again."""
        absent = np.ones(total, dtype=np.bool_)
        for path in self.files:
            try:
                absent[read_table(path)[ROW].to_numpy()] = False
            except (OSError, pl.exceptions.PolarsError):
                path.unlink()
        return np.flatnonzero(absent)

    def keep(self, wanted: pl.Expr) -> None:
        """Drops the other rows, which are then missing."""
        for path in self.files:
            if len(kept := (table := read_table(path)).filter(wanted)) < len(table):
                path.unlink()
                self.store(kept)

    def join(self, rows: pl.DataFrame, target: Path) -> None:
        """Writes these sorted `ROW`s, with their other columns. Call it once all are stored."""
        low, high = rows[ROW][0], rows[ROW][-1]
        parts = [
            read_table(path).filter(pl.col(ROW).is_between(low, high))
            for first, last, path in self._spans
            if first <= high and last >= low
        ]
        table = pl.concat(parts).unique(ROW, keep="first").join(rows, on=ROW).sort(ROW)
        assert len(table) == len(rows)
        _write(target, table.drop(ROW).rechunk())

    @cached_property
    def _spans(self) -> list[tuple[int, int, Path]]:
        names = ((path.stem.partition("-"), path) for path in self.files)
        return sorted((int(first), int(last), path) for (first, _, last), path in names)


def _write(path: Path, table: pl.DataFrame) -> None:
    with atomic(path) as partial:
        table.write_parquet(partial)
