"""The models that are measured, each with its prompts."""

import random
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from random_models import RECIPES, WORDS, save_random_model
from side_fgrpo import run_job
from tool_model import save_tool_model

from fgrpo import layout
from fgrpo.config.data import MazeData
from fgrpo.jobs import params_file
from fgrpo.model.source import locate, point_to_hub
from fgrpo.tasks.maze import make

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAZE_SIZES = {"maze": 4, "paper-maze": 8}
_START_MODELS = {"maze": "tiny", "paper-maze": "small"}
_THINGS = ("a lighthouse", "a violin", "a glacier", "a beehive", "a windmill", "a compass")
# With SmolLM2's own system message this is about 100 tokens, and few answers end within 64.
_ESSAY = (
    "Write a long and detailed essay about {} for a reader who has never seen one. Begin with its "
    "history, go on to describe how it works and what it is made of, explain why people have cared "
    "about it over the centuries, and end with some thoughts about its future. Use at least five "
    "full paragraphs. This is essay {}."
)
_QUESTION = "Question {1}: what is {0}? Answer briefly."


def fgrpo(*arguments: str, cwd: Path) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "fgrpo_cli", *arguments], cwd=cwd, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)


def model_folder(name: str, root: Path, smoke: bool) -> Path:
    """Made once for each `root`."""
    folder = root / "models" / (f"{name}-smoke" if smoke else name)
    weights = (
        folder / layout.weights(f"base-{_START_MODELS.get(name)}") if name in MAZE_SIZES else folder
    )
    if not weights.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        if name in MAZE_SIZES:
            _warm_start(folder, name, smoke)
        elif name == "tools":
            save_tool_model(folder)
        elif name == "smol":
            point_to_hub(folder, SMOL, None)
        else:
            save_random_model(folder, RECIPES[name])
    return locate(weights, root)


def maze_data(count: int, size: int) -> dict[str, Any]:
    return {"task": "maze", "split": "train", "count": count, "size": size}


def problems(kind: str, count: int, model: str) -> list[dict[str, Any]]:
    if kind == "maze":
        _, grids, paths = make(MazeData(**maze_data(count, MAZE_SIZES[model])))
        chats = ([{"role": "user", "content": grid}] for grid in grids)
        return [{"prompt": c, "answer": path} for c, path in zip(chats, paths, strict=True)]
    if kind.endswith("words"):
        rng, size = random.Random(0), 64 if kind == "words" else 128
        texts = [" ".join(f"w{rng.randrange(1, WORDS)}" for _ in range(size)) for _ in range(count)]
    else:
        template = _ESSAY if kind == "essay" else _QUESTION
        texts = [template.format(t, i + 1) for i, t in enumerate(islice(cycle(_THINGS), count))]
    return [{"prompt": [{"role": "user", "content": text}], "answer": "none"} for text in texts]


def _warm_start(folder: Path, preset: str, smoke: bool) -> None:
    """A maze preset's own start model."""
    fgrpo("init", folder.name, "--preset", preset, "--force", cwd=folder.parent)
    if smoke:
        shorter = {"data.maze_train.count": 2000, "models.tiny.warm_start.steps": 150}
        params_file.save(folder / layout.PARAMS, shorter)
    if preset == "paper-maze":  # the warm start sees no more than these
        params_file.save(folder / layout.PARAMS, {"data.maze_train.count": 48_000})
    fgrpo("plan", cwd=folder)
    run_job(folder, "prepare", "maze_train")
    run_job(folder, "start", _START_MODELS[preset])
