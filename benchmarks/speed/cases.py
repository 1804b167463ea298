"""The benchmarks, and the workspace in which each one runs."""

import json
import shutil
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import rewards
import subjects
from side_fgrpo import run_job
from tool_model import TOKENS_A_TURN
from work import Work

from fgrpo.jobs.params_file import read_raw
from fgrpo.model.codec import load_tokenizer


@dataclass(frozen=True)
class Case:
    """The sizes are explained in `Work`."""

    model: str
    texts: str
    sides: tuple[str, ...]
    prompts: int
    n: int
    max_new_tokens: int
    steps: int = 0
    peer_rows: int = 1
    warm_up: int = 1
    """Turns that are not counted. A turn of many seconds needs none."""
    episode_turns: int = 1


def tool_step(prompts: int, turns: int, sides: tuple[str, ...]) -> Case:
    sizes = (prompts, 8, turns * TOKENS_A_TURN)
    return Case("tools", "many words", sides, *sizes, steps=1, peer_rows=4, episode_turns=turns)


# Both grade through a reward file: the first as the maze task does, the second so that no group
# is idle. What lies between their times is what skipping idle groups saves.
IDLE_PAIR = ("fgrpo_skipping", "fgrpo_no_idle")

CASES = {
    "maze-step": Case("maze", "maze", ("fgrpo", "trl", *IDLE_PAIR), 32, 8, 16, 20, peer_rows=128),
    "smol-step": Case("smol", "essay", ("fgrpo", "trl"), 2, 8, 64, 1, peer_rows=4, warm_up=0),
    "long-step": Case("small", "words", ("fgrpo", "trl"), 8, 8, 1024, 1, peer_rows=2),
    "qwen3.5-step": Case("qwen3.5", "many words", ("fgrpo", "trl"), 2, 8, 64, 1, peer_rows=4),
    "gemma3-step": Case("gemma3", "many words", ("fgrpo", "trl"), 2, 8, 64, 1, peer_rows=4),
    "tool-step": tool_step(2, 4, ("fgrpo", "trl")),
    "maze-rollout": Case("maze", "maze", ("fgrpo", "generate"), 16, 1024, 16, peer_rows=512),
    "smol-rollout": Case(
        "smol", "question", ("fgrpo", "generate", "vllm"), 1, 64, 64, peer_rows=64, warm_up=0
    ),
}
SMOKE = {
    "maze-step": {"steps": 2},
    "smol-step": {"prompts": 1, "n": 2, "max_new_tokens": 4, "peer_rows": 2},
    "long-step": {"prompts": 1, "max_new_tokens": 128},
    "qwen3.5-step": {"prompts": 1, "n": 4, "max_new_tokens": 4},
    "gemma3-step": {"prompts": 1, "n": 4, "max_new_tokens": 4},
    "tool-step": {"prompts": 1, "n": 2, "peer_rows": 2},
    "maze-rollout": {"prompts": 2},
    "smol-rollout": {"n": 4, "max_new_tokens": 8},
}


def set_up(
    case: Case, folder: Path, turns: int, threads: int, smoke: bool, gpu: bool = False
) -> Work:
    model = subjects.model_folder(case.model, folder.parent, smoke)
    # A turn of training is one epoch, so both sides see the same prompts in any order.
    size, lists = (case.prompts * case.steps, 1) if case.steps else (case.prompts, turns)
    rows, tokenizer = subjects.problems(case.texts, size * lists, case.model), load_tokenizer(model)
    tools = [rewards.look_up] if case.episode_turns > 1 else None
    for row in rows:
        if tools:
            row["prompt"][0]["content"] += f" left{case.episode_turns - 1}"
        chat = tokenizer.apply_chat_template(row["prompt"], tools, add_generation_prompt=True)
        row["ids"] = chat["input_ids"]
    work = Work(
        model=str(model),
        prompts=case.prompts,
        n=case.n,
        max_new_tokens=case.max_new_tokens,
        steps=case.steps,
        peer_rows=case.peer_rows,
        turns=turns,
        threads=threads,
        gpu=gpu,
        reward="exact" if case.texts == "maze" else "scattered",
        episode_turns=case.episode_turns,
        problems=[rows[i : i + size] for i in range(0, len(rows), size)],
    )
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    work.save(folder)
    _plan(case, work, folder)
    return work


def _plan(case: Case, work: Work, folder: Path) -> None:
    shutil.copy(Path(__file__).with_name("rewards.py"), folder)
    for turn, rows in enumerate(work.problems):
        lines = (json.dumps({"prompt": r["prompt"], "answer": r["answer"]}) for r in rows)
        (folder / f"turn{turn}.jsonl").write_text("\n".join(lines))
    params = _params(case, work)
    (folder / "params.yaml").write_text(json.dumps(params, indent=2))
    (folder / "dvc.yaml").touch()
    subjects.fgrpo("plan", cwd=folder)
    for name in params["data"]:
        run_job(folder, "prepare", name)
    run_job(folder, "start", "m")


def _params(case: Case, work: Work) -> dict[str, Any]:
    tools = {"tools": ["rewards.py:look_up"], "max_turns": case.episode_turns}
    tools = tools if case.episode_turns > 1 else {}

    def graded(turn: int, reward: str) -> dict[str, Any]:
        return {"file": f"turn{turn}.jsonl", "reward": f"rewards.py:{reward}"} | tools

    data = {f"turn{turn}": graded(turn, work.reward) for turn in range(len(work.problems))}
    benchmarks, runs = list(data), {"fgrpo": {}}
    if case.texts == "maze" and case.steps:
        mazes = subjects.maze_data(len(work.problems[0]), subjects.MAZE_SIZES[case.model])
        data |= {"maze": mazes, "busy": graded(0, "scattered")}
        runs = {"fgrpo": {"data": "maze"}, IDLE_PAIR[0]: {}, IDLE_PAIR[1]: {"data": "busy"}}
    # The settings of the model's preset, as a user would have them; otherwise the defaults.
    preset = {"smol": "small-llm", "maze": "maze", "paper-maze": "paper-maze"}.get(case.model)
    presets = Path(str(files("fgrpo") / "presets"))
    runtime = read_raw(presets / preset / "params.yaml")["runtime"] if preset else {}
    fixed = {"device": "cpu", "dtype": "float32", "threads": work.threads, "grading_workers": 1}
    if work.gpu:
        fixed = {"compile": True}  # a real run is long enough, and these few steps stand for one
    return {
        "data": data,
        "models": {"m": {"source": work.model}},
        "train": {
            "model": "m",
            "data": "turn0",
            "steps": max(1, work.steps * work.turns),
            "prompts": work.prompts,
            "mini_batch_prompts": work.prompts,
            "group_size": work.n,
            "max_new_tokens": work.max_new_tokens,
            "cut_off": "grade",
            "lr": 1e-9,  # so that both sides keep sampling from the same policy
        },
        "runs": runs,
        "seeds": [0],
        "benchmarks": benchmarks,
        "rollout": {"n": work.n, "max_new_tokens": work.max_new_tokens},
        "runtime": dict(runtime) | fixed | {"checkpoint_seconds": 1e9},
    }
