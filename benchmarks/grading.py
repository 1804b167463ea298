"""Math grading against a plain math-verify loop, and its time and memory at scale.

    python benchmarks/grading.py QWEN_LAYOUT.jsonl [--scale]

Each problem gets 1,024 distinct responses, made from the file's real ones. 60% keep their answer.
In the rest, its first number is replaced by one from a long-tailed distribution.
"""

import argparse
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import polars as pl
import psutil

from fgrpo.formats.problems import text_hash
from fgrpo.tasks.boxes import final_boxes
from fgrpo.tasks.math.finding import find_answers
from fgrpo.tasks.thinking import UNOPENED

N = 1024
FGRPO = [sys.executable, "-m", "fgrpo_cli"]
Row = dict[str, Any]

PLAIN_LOOP = """
import functools, json
from math_verify import parse, verify

gold = functools.cache(lambda answer: parse(f"${answer}$"))
with open("plain.jsonl", "w") as out:
    for row in map(json.loads, open("r.jsonl")):
        correct = verify(gold(row["answer"]), parse(row["response"]))
        print(json.dumps({"correct": correct}), file=out)
"""


def make_problems(source: list[Row], count: int) -> Iterator[list[Row]]:
    rng = random.Random(0)
    for number, row in enumerate(islice(cycle(source), count)):
        question, samples = f"{number}. {row['question']}", []
        for sample in range(N):
            text = f"Attempt {sample}. {rng.choice(row['code'])}"
            if rng.random() < 0.4 and (boxes := final_boxes(text)):
                # Offset by problem, so that no wrong answer is shared between two problems.
                wrong = 1000 * (number + 1) + int(rng.paretovariate(0.7)) % 1000
                start, end, content = boxes[-1]
                content = re.sub(r"\d+", str(wrong), content, count=1)
                text = rf"{text[:start]}\boxed{{{content}}}{text[end:]}"
            samples.append(
                {"problem_id": text_hash(question), "problem": question, "answer": row["gt"]}
                | {"response": text}
            )
        yield samples


def write_responses(path: Path, problems: Iterator[list[Row]]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(sample) + "\n" for samples in problems for sample in samples)


def measure(command: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak GB of the command and its workers together."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        try:
            peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(True))))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.2)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - began, peak / 1e9


def cpu_seconds(command: list[str], folder: Path) -> float:
    """Of the command and its workers together."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def against_plain_loop(source: list[Row], count: int, folder: Path) -> None:
    """Whole commands, in turn. Each reads the same file and writes every verdict."""
    write_responses(folder / "r.jsonl", make_problems(source, count))
    answers = {
        (s["problem_id"], find_answers(s["response"], s["problem"]))
        for p in make_problems(source, count)
        for s in p
    }
    print(f"{count * N:,} responses, {len(answers) / count:.0f} distinct answers a problem")
    grade = [*FGRPO, "eval", "--responses", "r.jsonl", "--verdicts", "v.jsonl"]
    baseline = cpu_seconds([sys.executable, "-c", PLAIN_LOOP], folder)
    seconds = cpu_seconds([*grade, "--set", "runtime.grading_workers=1"], folder)
    plain, ours = (pl.read_ndjson(folder / f"{name}.jsonl")["correct"] for name in ("plain", "v"))
    print(
        f"{seconds:.1f} CPU-seconds against {baseline:.1f}, {baseline / seconds:.1f}x; "
        f"{(ours == plain).sum():,} verdicts agree"
    )


def at_scale(source: list[Row], count: int, folder: Path) -> None:
    write_responses(folder / "r.jsonl", make_problems(source, count))
    routes = {"--responses": measure([*FGRPO, "eval", "--responses", "r.jsonl"], folder)}
    (folder / "r.jsonl").unlink()
    routes["stage"] = measure(
        [*FGRPO, "eval", "--spec", stored_rollouts(source, count, folder)], folder
    )
    for route, (seconds, gb) in routes.items():
        print(f"{count * N:,} responses, {route}: {seconds:.0f} s, {gb:.2f} GB")


def stored_rollouts(source: list[Row], count: int, folder: Path) -> str:
    """Lays the responses out as a workspace's rollouts, and returns the spec that grades them."""
    rows = enumerate(islice(cycle(source), count))
    golds = [{"problem": f"{i}. {row['question']}", "answer": row["gt"]} for i, row in rows]
    pl.DataFrame(golds).write_ndjson(folder / "p.jsonl")
    params = {"data": {"d": {"file": "p.jsonl"}}, "models": {"m": {"source": "never/loaded"}}}
    runs = {"train": {"model": "m", "data": "d"}, "runs": {"r": {}}, "seeds": [0]}
    (folder / "params.yaml").write_text(json.dumps(params | runs | {"benchmarks": ["d"]}))
    (folder / "dvc.yaml").touch()
    measure([*FGRPO, "plan"], folder)
    measure([*FGRPO, "prepare", "--spec", "artifacts/specs/prepare/d.json"], folder)
    (shards := folder / "artifacts/rollouts/r-0-d").mkdir(parents=True)
    for number, samples in enumerate(make_problems(source, count)):
        table = pl.DataFrame(samples).rename({"response": "text"}).with_row_index("sample")
        thinking = pl.lit(UNOPENED._asdict())
        table.with_columns(finish_reason=pl.lit("stop"), thinking=thinking).write_parquet(
            shards / f"{number:05}.parquet"
        )
    return "artifacts/specs/eval/r-0-d.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="JSONL with question, gt and code (responses)")
    parser.add_argument(
        "--scale", action="store_true", help="up to 1.5 million; needs 4 GB of disk"
    )
    arguments = parser.parse_args()
    source = [json.loads(line) for line in arguments.file.read_text().splitlines()]
    benchmark, sizes = (at_scale, (150, 1500)) if arguments.scale else (against_plain_loop, (100,))
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            benchmark(source, count, Path(folder))


if __name__ == "__main__":
    main()
