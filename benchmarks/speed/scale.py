"""This package alone: its time and memory at ten times the work, and on very long responses."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cases import Case, set_up, tool_step
from summary import Row
from transformers import AutoConfig
from turns import alternate
from work import Work

SCALES = ("samples", "problems", "steps", "turns", "long-update")


def scale(name: str, root: Path, threads: int, smoke: bool) -> Iterator[Row]:
    def measure(label: str, case: Case, turns: int = 1, warm_up: int = 0) -> tuple[Row, Work]:
        work = set_up(case, root / label, warm_up + turns, threads, smoke)
        (result,) = alternate({case.sides[0]: sys.executable}, root / label, work).values()
        row = {"benchmark": label, "side": "fgrpo", "peak_gb": result["peak_gb"]}
        sums = {k: sum(result[k][warm_up:]) for k in ("seconds", "prompt_tokens", "tokens")}
        return row | sums, work

    if name == "long-update":
        case = Case("thin", "words", ("update",), 1, 8, 64 if smoke else 8192, steps=1)
        row, work = measure(name, case)
        vocab = AutoConfig.from_pretrained(work.model).vocab_size
        group = row["prompt_tokens"] / case.n + row["tokens"]
        logits_gb, mask_gb = 4 * row["tokens"] * vocab / 1e9, group**2 / 1e9
        yield row | {"all_logits_gb": logits_gb, "group_mask_gb": mask_gb}
        return

    warm_up = 0
    if name == "turns":  # so short a step would show the tool's processes starting
        case, larger = (tool_step(1, turns, ("fgrpo",)) for turns in ((2, 4) if smoke else (4, 40)))
        turns = warm_up = 1
    elif name == "steps":  # more epochs of the same problems
        case = Case("maze", "maze", ("fgrpo",), 32, 8, 16, steps=2 if smoke else 50)
        larger, turns = case, 10
    else:
        case = Case("maze", "maze", ("fgrpo",), 2 if smoke else 256, 1024, 16)
        size = "n" if name == "samples" else "prompts"
        larger, turns = replace(case, **{size: 10 * getattr(case, size)}), 1
    once = measure(f"{name}-x1", case, warm_up=warm_up)[0]
    tenfold = measure(f"{name}-x10", larger, turns)[0]
    yield once
    yield tenfold | {
        "time_growth": tenfold["seconds"] / once["seconds"],
        "memory_growth": tenfold["peak_gb"] / once["peak_gb"],
    }
