"""What a run records besides its weights: one line a step, turned into tables at the end."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from fgrpo.config.grading import GraderSettings
from fgrpo.errors import JobError
from fgrpo.files import to_json, write_jsonl, write_text
from fgrpo.formats.problems import read_table
from fgrpo.train.collect import Batch

SAMPLES_A_STEP = 2
LOG, _TABLES = "log.jsonl", ("groups", "samples")

Metrics = Mapping[str, float | None]
Rows = list[dict[str, Any]]


def table_rows(batch: Batch, data: str, judging: GraderSettings | None) -> dict[str, Rows]:
    """What the log keeps of one data set's groups. `data` is its name in a mixture."""
    size, named = batch.train.group_size, {"data": data} if data else {}
    groups: Rows = [
        named | {"problem_id": p.problem_id, "n": size, "correct": count}
        for p, count in zip(batch.problems, batch.correct.sum(1).tolist(), strict=True)
    ]
    # Editing the threshold trains nothing, so each row says what its count means.
    if judging and judging.reward:
        threshold = judging.reward_range[1] if judging.threshold is None else judging.threshold
        for group, rewards in zip(groups, batch.rewards.tolist(), strict=True):
            group |= {"threshold": threshold, "rewards": rewards}
    shown = zip(batch.problems, batch.texts[::size], batch.verdicts[::size], strict=True)
    samples: Rows = [
        named | {"problem_id": problem.problem_id, "text": text, "reward": verdict.reward}
        for problem, text, verdict in islice(shown, SAMPLES_A_STEP)
    ]
    return {"groups": groups, "samples": samples}


class RunLog:
    def __init__(self, folder: Path, done: int) -> None:
        """Forgets the steps after `done`, which a resumed run will take again."""
        self.path = folder / LOG
        self.path.touch()
        with self.path.open("r+b") as file:
            sizes = [len(line) for line in islice(file, done) if line.endswith(b"\n")]
            if len(sizes) < done:
                raise JobError(f"{self.path} is damaged. Delete {folder} to train from step 1.")
            file.truncate(sum(sizes))

    def lines(self) -> Iterator[dict[str, Any]]:
        with self.path.open("rb") as file:
            yield from map(json.loads, file)

    def append(
        self, step: int, metrics: Metrics, tables: Sequence[dict[str, Rows]]
    ) -> dict[str, Any]:
        """`tables` has the rows of each of the step's data sets."""
        finite = {k: v if v is not None and math.isfinite(v) else None for k, v in metrics.items()}
        line: dict[str, Any] = {"step": step, "metrics": finite}
        line |= {name: [row for own in tables for row in own[name]] for name in _TABLES}
        with self.path.open("a") as file:
            file.write(json.dumps(line) + "\n")
        return line

    def tokens(self) -> int:
        """The tokens that were sampled for all steps."""
        return sum(
            round(line["metrics"]["response_length"] * sum(row["n"] for row in line["groups"]))
            for line in self.lines()
        )

    def export(self, run: Path, steps: Path, summary: Path) -> None:
        with self.path.open("rb") as file:
            log = pl.read_ndjson(file, infer_schema_length=None)
        run.mkdir(parents=True, exist_ok=True)
        for name in _TABLES:
            table = log.select("step", name).explode(name).unnest(name)
            table.write_parquet(run / f"{name}.parquet")
        metrics = log.select("step", "metrics").unnest("metrics")
        metrics.write_csv(steps)
        last = metrics.row(-1, named=True)
        write_text(summary, to_json({k: v for k, v in last.items() if v is not None}))


def restore_log(folder: Path, run: Path, steps: Path) -> None:
    """The inverse of `export`, for a run that goes on."""
    metrics = pl.read_csv(steps.read_bytes(), infer_schema_length=None)
    log = metrics.select("step", metrics=pl.struct(pl.exclude("step")))
    for name in _TABLES:
        rows = read_table(run / f"{name}.parquet").group_by("step", maintain_order=True)
        lists = rows.agg(pl.struct(pl.exclude("step")).alias(name))
        log = log.join(lists, on="step", maintain_order="left")
    write_jsonl(folder / LOG, log.iter_rows(named=True))
