import polars as pl
import pytest

from job_runs import do


@pytest.mark.full
def test_the_rare_set_is_the_same_on_two_ranks(lab):
    found = []
    for runtime in ({}, {"runtime.processes": 2}):
        drift = {"drift.maze_train": {"prompts": 24, "samples": 32, "share": 0.5}}
        do(folder := lab(), "rare@tiny-maze_train", drift | runtime)
        found.append(pl.read_parquet(folder / "artifacts/rare/tiny-maze_train"))
    assert len(found[0]) > 0
    assert found[0].equals(found[1])
