"""Prepared demonstrations, from which a warm start learns."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fgrpo.files import write_jsonl
from fgrpo.formats.problems import Chat, Prompt


class Demonstration(NamedTuple):
    prompt: Prompt
    turns: Chat
    """The messages after the prompt. The first and the last are the assistant's."""


def write_demonstrations(path: Path, demonstrations: Iterable[Demonstration]) -> None:
    names = ("problem_id", "prompt", "template", "chat", "stop")
    rows = ({n: getattr(p, n) for n in names} | {"turns": turns} for p, turns in demonstrations)
    write_jsonl(path, rows)


def read_demonstrations(path: Path) -> list[Demonstration]:
    found = []
    for row in map(json.loads, path.read_bytes().splitlines()):
        turns = row.pop("turns")
        found.append(Demonstration(Prompt(**row | {"stop": tuple(row["stop"])}), turns))
    return found
