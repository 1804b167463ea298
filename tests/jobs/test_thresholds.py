"""A threshold that changes no reward trains nothing, so a run's log must not depend on it."""

import polars as pl

from commands import edit
from job_runs import worked
from stored import WITH_REWARD, unpack


def test_each_group_has_its_rewards_and_the_threshold_that_it_was_counted_at(tmp_path):
    folder = unpack(tmp_path, WITH_REWARD)
    assert worked(folder, "train@grpo-0", {"train.steps": 5}) == 1
    groups = pl.read_parquet(path := folder / "artifacts/runs/grpo-0/groups.parquet")
    assert groups["threshold"].to_list() == [None] * 16 + [0.5] * 4

    (folder / "reward.py").write_text("def r(response):\n    return response.count('R') / 16\n")
    edit(folder, {"data.grids.threshold": 0.1})
    assert worked(folder, "train@grpo-0", {"train.steps": 1}) == 1
    assert worked(folder, "train@grpo-0", {"train.steps": 2, "data.grids.threshold": 0.9}) == 1
    groups = pl.read_parquet(path)
    assert groups["threshold"].to_list() == [0.1] * 4 + [0.9] * 4
    assert groups["correct"].sum() > 0
    for row in groups.iter_rows(named=True):
        assert row["correct"] == sum(reward >= row["threshold"] for reward in row["rewards"])
