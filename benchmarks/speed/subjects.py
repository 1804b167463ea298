"""The models that are measured, each with its prompts."""

import random
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from side_fgrpo import run_job
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from fgrpo.config.data import MazeData
from fgrpo.model.source import locate, point_to_hub
from fgrpo.pipeline import layout
from fgrpo.tasks.maze import generate
from fgrpo_cli.workspace import params_file

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = 512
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
    weights = folder / layout.weights("base-tiny") if name == "maze" else folder
    if not weights.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        if name == "maze":
            _warm_start(folder, smoke)
        elif name == "smol":
            point_to_hub(folder, SMOL, None)
        elif name == "small":
            _random_llama(folder, vocab=WORDS, width=128, layers=2)
        else:
            _random_llama(folder, vocab=152_000, width=32, layers=1)
    return locate(weights, root)


def maze_data(count: int) -> dict[str, Any]:
    return {"task": "maze", "split": "train", "count": count}


def problems(kind: str, count: int) -> list[dict[str, Any]]:
    if kind == "maze":
        mazes = generate(MazeData(**maze_data(count)))
        return [{"prompt": maze.prompt, "answer": maze.answer} for maze in mazes]
    if kind == "words":
        rng = random.Random(0)
        texts = [" ".join(f"w{rng.randrange(1, WORDS)}" for _ in range(64)) for _ in range(count)]
    else:
        template = _ESSAY if kind == "essay" else _QUESTION
        texts = [template.format(t, i + 1) for i, t in enumerate(islice(cycle(_THINGS), count))]
    return [{"prompt": [{"role": "user", "content": text}], "answer": "none"} for text in texts]


def _warm_start(folder: Path, smoke: bool) -> None:
    """The maze preset's own start model."""
    fgrpo("init", folder.name, "--preset", "maze", "--force", cwd=folder.parent)
    if smoke:
        shorter = {"data.maze_train.count": 2000, "models.tiny.warm_start.steps": 150}
        params_file.save(folder / layout.PARAMS, shorter)
    fgrpo("plan", cwd=folder)
    run_job(folder, "prepare", "maze_train")
    run_job(folder, "start", "tiny")


def _random_llama(folder: Path, vocab: int, width: int, layers: int) -> None:
    """Its tokens are nearly uniform, so lengths are geometric, with a mean of about `vocab`."""
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=vocab,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 32,
        num_key_value_heads=max(1, width // 64),
        max_position_embeddings=16_384,
        bos_token_id=None,
        eos_token_id=0,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"w{i}": i for i in range(WORDS)}, "w1"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(
        tokenizer_object=words,
        eos_token="w0",
        pad_token="w0",
        chat_template="{% for message in messages %}{{ message.content }}{% endfor %}",
        model_input_names=["input_ids", "attention_mask"],
    ).save_pretrained(folder)
