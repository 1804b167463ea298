"""A verdict as it is stored."""

import polars as pl

FIELDS = {"reward": pl.Float64, "correct": pl.Boolean, "extracted": pl.String, "status": pl.String}
"""The first of `Verdict`'s."""
STORED = "stored_verdict"
"""A column of samples that stopped early. Graded again, they might show no reason to have."""
