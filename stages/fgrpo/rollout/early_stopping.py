"""Sampling each problem only until its r-th correct answer.

Samples are drawn in rounds, and a round is graded once all of it has finished. A problem keeps
its samples up to the r-th correct one by number, so neither the order in which they finish nor the
size of the rounds can change the result.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from fgrpo.formats.pieces import ROW, Pieces
from fgrpo.grading.grader import BLOCK, Grader
from fgrpo.grading.tally import grade_samples
from fgrpo.grading.verdict import STORED, Attempt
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
        self._asked = {attempt.problem_id: attempt for attempt in problems}
        self._verdicts: list[pl.DataFrame] = []
        self.drawn = np.zeros(len(problems), dtype=np.int64)

    def rounds(self, pieces: Pieces) -> Iterator[Round]:
        """Each round's samples must be in `pieces` before the next is asked for."""
        n, correct = self._n, np.zeros_like(self.drawn)
        while (sizes := round_sizes(self.drawn, correct, self._r, n)).any():
            if self._grader.takes_groups:
                sizes = np.minimum(sizes + -sizes % BLOCK, n - self.drawn)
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
        return table.select(ROW, pl.struct(pl.exclude(ROW)).alias(STORED))

    def _grade(self, pieces: Pieces, rows: Indices) -> pl.DataFrame:
        """The ranks divide the pieces, or the problems if blocks must be whole. Each gets all."""
        ranks, problems = self._ranks, rows // self._n
        files, parts = ranks.once(lambda: pieces.files), []
        shares = [[path] for path in files[ranks.rank :: ranks.size]]
        if self._grader.takes_groups:
            shares, rows = [files], rows[problems % ranks.size == ranks.rank]
        wanted = pl.col(ROW).is_in(pl.Series(rows).implode())
        for paths in shares:
            scan = pl.scan_parquet(paths, glob=False).filter(wanted).drop("token_ids")
            if len(piece := scan.unique(ROW).sort(ROW).collect()):
                verdicts = grade_samples(piece, self._asked, self._grader)
                parts.append(piece.select(ROW).hstack(verdicts))
                self._grader.require_health(finished=False)
        return pl.concat(part for own in ranks.gather(parts) for part in own).unique(ROW)
