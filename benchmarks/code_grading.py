"""`fgrpo eval --responses` against the `human-eval` package's harness, which has no sandbox.

    make .venv-peers/installed && python benchmarks/code_grading.py

Both commands are timed whole, in turns, with equally many workers. The programs are HumanEval's
reference solutions, each made distinct by a statement; every other one returns nothing. It fails
unless all verdicts agree.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

HARNESS = """import sys
from human_eval.evaluation import evaluate_functional_correctness as evaluate
evaluate(sys.argv[1], [1], int(sys.argv[2]), timeout=60)"""
FIND = "from human_eval.data import HUMAN_EVAL; print(HUMAN_EVAL)"


def write_samples(problems: str, n: int, path: Path) -> None:
    with gzip.open(problems) as rows, path.open("w") as out:
        for row in map(json.loads, rows):
            for i in range(n):
                body = f"    _ = {i}\n" + "    return\n" * (i % 2) + row["canonical_solution"]
                print(json.dumps({"task_id": row["task_id"], "completion": body}), file=out)


def measure(command: list[str], memory: bool = False) -> dict[str, float]:
    """Seconds, CPU-seconds, and if asked the peak memory of all its processes together."""
    before, start, peak = os.times(), time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=log, stderr=log)
        starters: dict[psutil.Process, float] = {}
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                # A sandbox outlives the grader by a moment, so no parent counts its time.
                for one in family:
                    if "-BPSs" in one.cmdline()[:2] and one.parent().name() in ("sh", "bwrap"):
                        starters[one] = sum(one.cpu_times()[:4])
                peak = max(peak, sum(one.memory_full_info().pss for one in family if memory))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - start
        if process.wait():
            log.seek(0)
            sys.exit(log.read())
    cpu = sum(os.times()[2:4]) - sum(before[2:4]) + sum(starters.values())
    return {"seconds": seconds, "cpu": cpu, "mb": peak / 2**20}


def verdicts(path: Path, column: str) -> list[bool]:
    return [json.loads(line)[column] for line in path.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peers-python", default=".venv-peers/bin/python")
    parser.add_argument("--n", type=int, default=20, help="programs a problem")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sandbox", default="auto")
    parser.add_argument("--scale", action="store_true", help="compare memory at n and 10 n instead")
    args = parser.parse_args()
    problems = subprocess.check_output([args.peers_python, "-c", FIND], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        samples, graded = Path(folder, "samples.jsonl"), Path(folder, "verdicts.jsonl")
        ours = [sys.executable, "-m", "fgrpo_cli", "eval", "--responses", str(samples)]
        ours += ["--problems", problems, "--verdicts", str(graded)]
        ours += ["--set", f"runtime.grading_workers={args.workers}"]
        ours += ["--set", f"grading.sandbox={args.sandbox}"]
        if args.scale:
            for n in (args.n, 10 * args.n):
                write_samples(problems, n, samples)
                print(f"{164 * n:,} programs: {measure(ours, memory=True)['mb']:.0f} MB")
            return
        theirs = [args.peers_python, "-c", HARNESS, str(samples), str(args.workers)]
        write_samples(problems, args.n, samples)
        rounds = []
        for _ in range(args.rounds):
            rounds.append((measure(theirs), measure(ours)))
            for side, one in zip(("human-eval", "fgrpo"), rounds[-1], strict=True):
                print(f"{side}: {one['seconds']:.1f} s, {one['cpu']:.1f} CPU-seconds", flush=True)
            if verdicts(graded, "correct") != verdicts(Path(f"{samples}_results.jsonl"), "passed"):
                sys.exit("The verdicts differ.")
    speed, cpu = (median(a[key] / b[key] for a, b in rounds) for key in ("seconds", "cpu"))
    print(f"All {164 * args.n:,} verdicts agree. fgrpo is {speed:.1f} times as fast,", end=" ")
    print(f"and {cpu:.1f} times by CPU time.")


if __name__ == "__main__":
    main()
