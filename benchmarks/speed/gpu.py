"""This package against TRL and vLLM on one GPU. `make bench-gpu` runs it.

The models are random, in real shapes. Each side has the card to itself, in a process of its own,
and fgrpo runs its real jobs with the default `runtime`. The first turn warms up, and figures are
medians over the rest. A ratio above 1 means that fgrpo is faster.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
from cases import Case, set_up
from ceiling import gpu_gflops, step_gflop
from transformers.utils import logging
from turns import Result, alone
from work import Work

CASES = {
    "1.5b-step": Case("1.5b", "long-words", ("fgrpo", "trl"), 32, 8, 1024, 1, peer_rows=8),
    "1.5b-update": Case("1.5b", "long-words", ("learner",), 32, 8, 1024, 1),
    "1.5b-rollout": Case("1.5b", "long-words", ("fgrpo", "vllm"), 4, 1024, 512),
    "7b-rollout": Case("7b", "long-words", ("fgrpo", "vllm"), 8, 64, 4096),
    "paper-maze-step": Case("paper-maze", "maze", ("fgrpo", "trl"), 256, 8, 64, 5, peer_rows=512),
}
"""Each is meant to take under 8 minutes on an H100."""
_PEERS = {"trl": "TRL", "vllm": "vLLM"}

Row = dict[str, Any]


def measure(name: str, options: argparse.Namespace, root: Path) -> Iterator[Row]:
    case = CASES[name]
    if options.smoke:
        model = "maze" if case.texts == "maze" else "toy"
        case = replace(case, model=model, prompts=2, n=4, max_new_tokens=12, peer_rows=4)
    turns, gpu = 1 + options.repeats, torch.cuda.is_available()
    work = set_up(case, root / name, turns, torch.get_num_threads(), options.smoke, gpu)
    torch.cuda.empty_cache()
    pythons = {"trl": options.peers_python, "vllm": options.vllm_python}
    ours, *theirs = (
        alone(pythons.get(s, sys.executable), s, root / name, work) for s in case.sides
    )
    shutil.rmtree(root / name)  # a trained 1.5B model and its state take 25 GB
    row = {"work": name, "seconds": _seconds(ours, work), "tokens_a_second": _speed(ours)}
    if not theirs:
        yield row | {"peer": "a large matrix product", "ratio": _gflops(ours, work) / gpu_gflops()}
        return
    peer, sampler = _PEERS[case.sides[1]], {"sampler": ours["sampler"]}
    yield row | sampler | {"peer": peer, "ratio": _speed(ours) / _speed(theirs[0])}
    if name == "1.5b-rollout":
        ours, theirs = ours["start_seconds"][0], theirs[0]["start_seconds"][0]
        yield {"work": "rollout-start", "seconds": ours, "peer": peer, "ratio": theirs / ours}


def _seconds(result: Result, work: Work) -> float:
    return median(result["seconds"][1:]) / (work.steps or 1)


def _speed(result: Result) -> float:
    """Response tokens a second, since the sides draw different responses."""
    return median(t / s for t, s in zip(result["tokens"][1:], result["seconds"][1:], strict=True))


def _gflops(result: Result, work: Work) -> float:
    rows = work.prompts * work.n
    prompt, response = (median(result[key][1:]) / rows for key in ("prompt_tokens", "tokens"))
    update = step_gflop(work, prompt, response, active=1) - step_gflop(work, prompt, response, 0)
    return update / _seconds(result, work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=CASES, help="this piece; repeatable")
    add("--repeats", type=int, default=2, choices=range(1, 100), metavar="N", help="counted turns")
    add("--format", choices=["text", "json"], default="text")
    add("--smoke", action="store_true", help="tiny sizes, to see that it runs; needs no GPU")
    add("--keep", type=Path, help="work in this folder, and reuse the models in it")
    add("--peers-python", default=sys.executable, help="one that has TRL")
    add("--vllm-python", default=sys.executable, help="one that has vLLM")
    options, rows = parser.parse_args(), []
    if not (torch.cuda.is_available() or options.smoke):
        parser.error("torch finds no GPU. `make bench` has the benchmarks for a CPU")
    card = torch.cuda.get_device_name() if torch.cuda.is_available() else "none (CPU)"
    logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.only or CASES:
            try:
                found = list(measure(name, options, (options.keep or Path(temporary)).resolve()))
            except SystemExit as error:  # the others can still run
                print(error, file=sys.stderr)
                found = [{"work": name, "peer": None, "ratio": None}]
            rows += [row | {"card": card} for row in found]
            for row in found if options.format == "text" and found[0]["ratio"] else ():
                line = "{work:<16} {seconds:8.3g} s  {ratio:.3g} times {peer}  on {card}"
                print(line.format(**row, card=card), flush=True)
    if options.format == "json":
        print(json.dumps({"rows": rows}, indent=2))
    sys.exit(any(row["ratio"] is None for row in rows))


if __name__ == "__main__":
    main()
