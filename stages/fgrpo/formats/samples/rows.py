"""Samples in one shape, whichever tool logged them, and the plain layout of a row a sample."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fgrpo.formats.record import Record, as_text, column_key, unpacked
from fgrpo.formats.samples.scores import Scoring
from fgrpo.formats.text import Warn

IDS = ("problem_id", "unique_id", "question_id", "task_id", "id")
ROW_NUMBERS = ("idx", "index", "doc_id")
TEXTS = ("problem", "question", "prompt", "input", "query")
RESPONSES = ("response", "responses", "generation", "output", "completion", "code")
BENCHMARKS = ("benchmark", "data_source", "dataset")
SETTINGS = ("temperature", "top_p", "top_k", "max_new_tokens", "dtype", "sampler", "grader")
# verl decodes the chat template too, less its special tokens. Llama's holds the day's date.
_CHAT = re.compile(r"(?:system\n.*?)?user\n(.*)assistant\s*(?:</?think>\s*)*", re.DOTALL)


class SampleFile(NamedTuple):
    """A file that is being read."""

    path: Path
    first: Record
    records: Iterator[Record]
    """All of them, `first` too."""
    scoring: Scoring
    warn: Warn


class Logged(NamedTuple):
    """One or more samples of a problem."""

    record: Record
    """For the columns that any layout may have, such as `seed`, `sample` and `model`."""
    problem_id: str
    text: str
    row_number: bool = False
    """The id tells only where the problem stood in its file."""
    benchmark: str | None = None
    responses: Any = None
    response_column: str = ""
    reasons: Any = None
    """Why the responses ended: one reason, or one for each."""
    gold: Mapping[str, Any] | None = None
    """The columns that a task reads its gold from, where they are not the record's."""
    metrics: Mapping[str, Any] | None = None
    """Scores by name, where the tool names them. Otherwise they are columns of the record."""
    size: int = 1
    """How many samples a metric that is a mean is over."""
    filter: str = ""
    """lm-eval's, which is part of a metric's name."""
    settings: Mapping[str, Any] = {}
    again: bool = False
    """Samples that were given before, now under stricter tests."""


def read_plain(file: SampleFile) -> Iterator[Logged]:
    """A row a sample, as verl, NeMo-Skills and human-eval write; or lists, as Qwen2.5-Math does."""
    first, named_id, named = file.first, file.scoring.id_column, file.scoring.response_column
    advice = "`fgrpo eval` takes its name as --id-column."
    first.require([named_id] if named_id else (*IDS, *ROW_NUMBERS, *TEXTS), advice)
    key = named_id or first.first_of((*IDS, *ROW_NUMBERS))
    response = first.require([named])[0] if named else first.first_of(RESPONSES)
    asked, benchmark = first.first_of(TEXTS), first.first_of(BENCHMARKS)
    column = column_key(response or "")
    stated = list(filter(first.has, SETTINGS))
    for record in file.records:
        if key == "problem_id" and key not in record.fields:
            record.require([key], "So the row does not say which problem it belongs to.")
        text = asked_in(record.get(asked), record.place) if asked else ""
        if asked == "input" and (chat := _CHAT.fullmatch(text)):
            text = chat[1]
        yield Logged(
            record,
            record.text(key) if key else "",
            text,
            row_number=not named_id and key not in IDS,
            benchmark=record.text(benchmark) if benchmark else None,
            responses=record.get(response) if response else None,
            response_column=column,
            reasons=record.get("finish_reason"),
            settings={name: record.get(name) for name in stated},
        )


def asked_in(value: Any, place: str) -> str:
    """The text of a problem, which may be chat messages. The system prompt is no part of it."""
    value = unpacked(value)
    if isinstance(value, list) and all(isinstance(m, dict) and "content" in m for m in value):
        return "\n".join(asked_in(m["content"], place) for m in value if m.get("role") != "system")
    if isinstance(value, list) and all(isinstance(p, dict) and "text" in p for p in value):
        return "".join(str(part["text"]) for part in value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return as_text(value, f"{place}: the problem")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
