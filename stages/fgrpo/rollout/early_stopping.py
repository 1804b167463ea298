"""Sampling each problem only until its r-th correct answer.

Samples are drawn in rounds, and a round is graded once all of it has finished. A problem keeps
its samples up to the r-th correct one by number, so neither the order in which they finish nor the
size of the rounds can change the result.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from fgrpo.formats.pieces import ROW, Pieces
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import FIELDS, STORED, Attempt
from fgrpo.model.sequences import Indices, ranges
from fgrpo.ranks import Ranks
from fgrpo.rollout.loop import Round


def round_sizes(drawn: Indices, correct: Indices, r: int, n: int) -> Indices:
    """About what each problem still needs. Growing by 25 to 100% keeps rounds and waste few."""
    lacking = r - correct
    expected = lacking * (drawn + 1) // (correct + 1)
    sizes = np.maximum(lacking, expected.clip(drawn // 4, drawn))
    return np.where(lacking > 0, np.minimum(sizes, n - drawn), 0)


class EarlyStopping:
    """Only samples are stored on the way. A job that resumes grades them again."""

    def __init__(
        self, problems: Sequence[Attempt], r: int, n: int, grader: Grader, ranks: Ranks
    ) -> None:
        self._r, self._n, self._grader, self._ranks = r, n, grader, ranks
        self._problems = problems
        self._verdicts: list[pl.DataFrame] = []
        self.drawn = np.zeros(len(problems), dtype=np.int64)

    def rounds(self, pieces: Pieces) -> Iterator[Round]:
        """Each round's samples must be in `pieces` before the next is asked for."""
        n, correct = self._n, np.zeros_like(self.drawn)
        while (sizes := round_sizes(self.drawn, correct, self._r, n)).any():
            rows = ranges(np.arange(len(sizes)) * n + self.drawn, sizes)
            self.drawn += sizes
            yield Round(rows, later=int((n - self.drawn)[sizes > 0].sum()))
            graded = self._grade(pieces, rows)
            self._verdicts.append(graded)
            hits = graded.filter("correct")[ROW].to_numpy()
            correct += np.bincount(hits // n, minlength=len(correct))
        self._grader.require_health(finished=True)

    def kept(self) -> pl.DataFrame:
        """`ROW` and `STORED` of the samples that count."""
        before = (pl.col("correct").cum_sum() - pl.col("correct")).over(pl.col(ROW) // self._n)
        table = pl.concat(self._verdicts).sort(ROW).filter(before < self._r)
        return table.select(ROW, pl.struct(*FIELDS).alias(STORED))

    def _grade(self, pieces: Pieces, rows: Indices) -> pl.DataFrame:
        """The ranks divide the pieces, and each gets all verdicts."""
        files, wanted = self._ranks.once(lambda: pieces.files), pl.Series(rows).implode()
        parts = []
        for path in files[self._ranks.rank :: self._ranks.size]:
            scan = pl.scan_parquet(path, glob=False).filter(pl.col(ROW).is_in(wanted))
            if len(piece := scan.select(ROW, "text", "finish_reason").collect()):
                parts.append(self._grade_piece(piece))
        return pl.concat(part for own in self._ranks.gather(parts) for part in own).unique(ROW)

    def _grade_piece(self, piece: pl.DataFrame) -> pl.DataFrame:
        asked = piece.select(pl.col(ROW) // self._n, "text", pl.col("finish_reason") == "stop")
        attempts = [self._problems[i].answered(text, end) for i, text, end in asked.iter_rows()]
        verdicts = [verdict[: len(FIELDS)] for verdict in self._grader.grade(attempts)]
        self._grader.require_health(finished=False)
        return piece.select(ROW).hstack(pl.DataFrame(verdicts, schema=FIELDS, orient="row"))
