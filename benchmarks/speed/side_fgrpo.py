"""This package's real train and rollout jobs, timed by their progress reports."""

import gc
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path

import polars as pl
from work import Side

from fgrpo import layout
from fgrpo.files import remove
from fgrpo.jobs.run.execute import execute
from fgrpo.jobs.store.manifest import read_manifest
from fgrpo.jobs.workspace import Workspace
from fgrpo.sampling.registry import keeping_engines


class Watcher:
    def __init__(self, on_progress: Callable[[int, int | None], None] | None = None) -> None:
        """Without `on_progress` it is silent."""
        self._on_progress = on_progress
        self.phase_began = time.perf_counter()

    def note(self, text: str) -> None:
        if self._on_progress:
            print(text, file=sys.stderr)

    def phase(self, text: str) -> None:
        self.phase_began = time.perf_counter()

    def progress(self, done: int, total: int | None, figures: Mapping[str, float]) -> None:
        if self._on_progress:
            self._on_progress(done, total)


def run_job(root: Path, stage: str, key: str, watcher: Watcher | None = None) -> None:
    # Or the job would continue from an earlier run of it.
    remove(root / layout.WORK / stage / key)
    remove(root / layout.manifest(stage, key))
    runtime = Workspace(root).params().runtime
    execute(root / layout.spec(stage, key), root, runtime, watcher or Watcher())


def train(side: Side) -> None:
    work, key = side.work, f"{side.name}-0"
    run_job(side.folder, "train", key, Watcher(lambda done, _: side.stepped(done)))
    steps = pl.read_csv(side.folder / layout.steps(key))
    turns = list(steps.iter_slices(work.steps))
    side.report(
        sampler=_sampler(side, "train", key),
        prompt_tokens=[work.n * sum(len(p["ids"]) for p in work.problems[0])] * work.turns,
        tokens=[round(t["response_length"].sum() * work.prompts * work.n) for t in turns],
        active_groups=[turn["active_groups"].to_numpy().mean() for turn in turns],
        episode_turns=[t["turns"].mean() if work.episode_turns > 1 else 1 for t in turns],
    )


def roll_out(side: Side) -> None:
    def on_progress(done: int, total: int | None) -> None:
        if done == 0:  # the last phase began once the weights were loaded
            starts.append(time.perf_counter() - watcher.phase_began)
            side.start()
        elif done == total:
            side.stop()

    work, tokens, starts, watcher = side.work, [], [], Watcher(on_progress)
    for turn in range(work.turns):
        key = f"base-m-turn{turn}"
        run_job(side.folder, "rollout", key, watcher)
        gc.collect()  # each job loads the model again
        shards = (side.folder / layout.rollouts(key)).glob("*.parquet")
        tokens.append(sum(pl.read_parquet(s, columns=["tokens"])["tokens"].sum() for s in shards))
    prompt_tokens = [work.n * sum(len(p["ids"]) for p in turn) for turn in work.problems]
    sampler = _sampler(side, "rollout", key)
    side.report(prompt_tokens=prompt_tokens, tokens=tokens, start_seconds=starts, sampler=sampler)


def _sampler(side: Side, stage: str, key: str) -> str:
    return str(read_manifest(side.folder / layout.manifest(stage, key))["details"]["sampler"])


if __name__ == "__main__":
    this = Side()
    with keeping_engines() if this.work.gpu else nullcontext():  # as under `fgrpo run`
        (train if this.work.steps else roll_out)(this)
