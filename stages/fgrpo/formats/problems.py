"""Prepared problems. Prompts and golds are two files, so mending a gold costs no sampling."""

import hashlib
import json
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import or_
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

PROMPTS, GOLDS = "prompts.parquet", "golds.parquet"
ENVIRONMENT, PYTHON_TOOL = "environment", "python"
"""The task of a problem that its environment scores, and the name of fgrpo's own tool."""
_PLAIN = ("role", "content")
_MESSAGES = pl.List(pl.Struct(dict.fromkeys(_PLAIN, pl.String)))

Chat = list[dict[str, Any]]
"""Messages. Each has a `role` and a text as its `content`, and may have more, as `tool_calls`."""


class Setup(NamedTuple):
    """What decides the episodes of a problem that has tools or an environment."""

    environment: str | None = None
    tools: Sequence[str] = ()
    max_turns: int | None = None
    code: Sequence[str] = ()
    """The checksums of their files, which thus enter the key of every job that reads prompts."""
    takes_text: bool = False
    """Whether the environment is in gym style. Otherwise the model acts by calling tools."""
    seed: int = 0
    row: dict[str, Any] | None = None
    """The columns, for the environment's `reset`."""
    opening: str = ""
    """What `reset` gave, which the prompt holds already."""


@dataclass(frozen=True)
class Prompt:
    problem_id: str
    prompt: Chat
    template: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """Options for the chat template."""
    chat: bool = field(default=True, kw_only=True)
    """If false, the model gets `raw_text`. If true, a last assistant message is to be continued."""
    stop: tuple[str, ...] = field(default=(), kw_only=True)
    """Strings that end a response."""
    setup: Setup | None = field(default=None, kw_only=True)
    """None where the model has a single turn."""

    @property
    def raw_text(self) -> str:
        return "\n\n".join(message["content"] for message in self.prompt)

    @property
    def text(self) -> str:
        """What is asked, without the system prompt."""
        return "\n".join(m["content"] for m in self.prompt if m["role"] != "system")


@dataclass(frozen=True)
class Problem(Prompt):
    task: str
    answer: str
    metadata: dict[str, Any] = field(default_factory=dict)
    """Whatever else the task's checker needs."""

    @property
    def text_hash(self) -> str:
        """A task that words its prompts differently for base models brings a hash of its own."""
        return self.metadata.get("text_hash") or text_hash(self.text)


def question_of(chat: Chat) -> str:
    """The last user message. Earlier turns may be worked examples."""
    return next((m["content"] for m in reversed(chat) if m["role"] == "user"), "")


def text_hash(text: str) -> str:
    """Identifies a problem by its text, whatever its spacing and its place in a file."""
    words = unicodedata.normalize("NFC", text).split()
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:16]


def write_problems(folder: Path, problems: Sequence[Problem]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    ids = [problem.problem_id for problem in problems]
    prompts: dict[str, Any] = {
        "problem_id": ids,
        "prompt": pl.Series([problem.prompt for problem in problems], dtype=_MESSAGES),
        "template": [json.dumps(problem.template) for problem in problems],
    }
    # Only where they are used, since this file's bytes are part of other jobs' cache keys.
    if not all(problem.chat for problem in problems):
        prompts["chat"] = [problem.chat for problem in problems]
    if any(problem.stop for problem in problems):
        prompts["stop"] = pl.Series([list(p.stop) for p in problems], dtype=pl.List(pl.String))
    extras = [[{key: m[key] for key in m if key not in _PLAIN} for m in p.prompt] for p in problems]
    if any(map(any, extras)):
        prompts["extras"] = list(map(json.dumps, extras))
    if any(problem.setup for problem in problems):
        prompts["setup"] = [json.dumps(p.setup and p.setup._asdict()) for p in problems]
    # Never read. It tells these prompts from version 0.1.0's, which closed a last assistant turn.
    if any(prefill := [problem.prompt[-1]["role"] == "assistant" for problem in problems]):
        prompts["prefill"] = prefill
    golds = {
        "problem_id": ids,
        "task": [problem.task for problem in problems],
        "answer": [problem.answer for problem in problems],
        "metadata": [json.dumps(problem.metadata) for problem in problems],
        "text_hash": [problem.text_hash for problem in problems],
    }
    pl.DataFrame(prompts).write_parquet(folder / PROMPTS)
    pl.DataFrame(golds).write_parquet(folder / GOLDS)


def write_plain_problems(
    folder: Path, task: str, ids: list[str], texts: list[str], answers: list[str]
) -> None:
    """The same files, quickly, where each prompt is one user message and its id is its hash."""
    folder.mkdir(parents=True, exist_ok=True)
    table = pl.DataFrame({"problem_id": ids, "text": texts, "answer": answers})
    chat = pl.concat_list(pl.struct(role=pl.lit("user"), content="text"))
    table.select("problem_id", prompt=chat, template=pl.lit("{}")).write_parquet(folder / PROMPTS)
    golds = table.select("problem_id", pl.lit(task).alias("task"), "answer")
    golds.with_columns(metadata=pl.lit("{}"), text_hash="problem_id").write_parquet(folder / GOLDS)


def read_table(path: Path) -> pl.DataFrame:
    """A Parquet file of ours. Brackets in a workspace's path are not a pattern."""
    return pl.read_parquet(path, glob=False)


def read_prompts(path: Path) -> list[Prompt]:
    return [
        Prompt(
            row["problem_id"],
            list(map(or_, row["prompt"], json.loads(row["extras"])))
            if "extras" in row
            else row["prompt"],
            template=json.loads(row["template"]),
            chat=row.get("chat", True),
            stop=tuple(row.get("stop", ())),
            setup=Setup(**json.loads(row["setup"])) if "setup" in row else None,
        )
        for row in read_table(path).iter_rows(named=True)
    ]


def read_problems(prompts: Path, golds: Path) -> list[Problem]:
    rows = read_table(golds).select("task", "answer", "metadata").iter_rows()
    return [
        Problem(**vars(prompt), task=task, answer=answer, metadata=json.loads(metadata))
        for prompt, (task, answer, metadata) in zip(read_prompts(prompts), rows, strict=True)
    ]
