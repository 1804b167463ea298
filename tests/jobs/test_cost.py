"""A job's tokens and device-seconds."""

import json
from itertools import chain, repeat
from unittest.mock import Mock

import polars as pl
import pytest

from fgrpo.jobs.driver import Driver
from fgrpo.jobs.run import records, watch
from fgrpo.jobs.workspace import Workspace
from fgrpo_cli.output import Format
from fgrpo_cli.output.tables import print_status
from job_runs import At, do, interrupt

ROLLOUT = "rollout@base-tiny-maze_test"


def test_attempts_at_one_job_add_up_and_other_settings_start_from_nothing(lab, monkeypatch, capsys):
    monkeypatch.setattr(watch, "count_devices", lambda _: 2)
    monkeypatch.setattr(Driver, "stale", lambda self, jobs: self.plan.stale(jobs))  # with no DVC
    folder = lab()

    def attempt(settings, report=None):
        clock = Mock(monotonic=chain([0], repeat(10)).__next__)  # each takes 10 seconds
        monkeypatch.setattr(records, "time", clock)
        do(folder, ROLLOUT, settings, report)
        return [row for row in Driver(Workspace(folder), {}).status() if row["job"] == ROLLOUT]

    with pytest.raises(KeyboardInterrupt):
        attempt({"rollout.n": 2}, At(0, interrupt))
    assert attempt({})[0]["device_seconds"] == 40
    assert attempt({"rollout.n": 3})[0]["device_seconds"] == 60
    print_status(attempt({"rollout.temperature": 0.5}), Format.TABLE)
    samples = pl.read_parquet(folder / "artifacts/rollouts/base-tiny-maze_test")
    tokens = samples["token_ids"].list.len().sum()
    assert f"{tokens:,} tokens, 20.0 device-seconds" in capsys.readouterr().out
    manifest = folder / "artifacts/manifests/rollout/base-tiny-maze_test.json"
    assert "seconds" not in json.dumps(json.loads(manifest.read_text())["details"])
