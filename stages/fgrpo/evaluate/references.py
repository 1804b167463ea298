"""The gold that a logged sample is graded against: its own, or one from a file of problems."""

import json
from pathlib import Path
from typing import NamedTuple

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import text_hash
from fgrpo.formats.record import Record, make_record
from fgrpo.formats.samples.layouts import Logged
from fgrpo.formats.text import Warn
from fgrpo.prepare.cleaning import lacks_gold
from fgrpo.prepare.reading import check_spelling, read_gold, read_row
from fgrpo.prepare.sources import read_rows
from fgrpo.tasks.columns import ANSWER_COLUMNS

_OTHER_IDS = ("id", "unique_id", "question_id", "task_id", "custom_id", "idx", "index", "key")
_OTHER_GOLDS = ("gts", "gt", "target")  # verl's, Qwen2.5-Math's and the harnesses'
_OPENING = 40


class Reference(NamedTuple):
    task: str
    answer: str
    metadata: str
    text_hash: str = ""
    opening: str = ""
    """The beginning of the problem, without its spaces."""


class OwnGolds:
    """From the samples' own rows."""

    def __init__(self, settings: ProblemSettings) -> None:
        self._settings = settings
        self._known: dict[tuple[str, str], str] = {}
        self._golds: list[tuple[Record, str, str]] = []

    def find(self, row: Logged, benchmark: str, problem: str) -> Reference:
        record = row.record if row.gold is None else make_record(row.record.place, row.gold.items())
        found, where = self._read(record), f"{record.place}: problem {problem}"
        if (benchmark, problem) not in self._known:
            self._golds.append((record._replace(fields={}), found.task, found.answer))
        if (first := self._known.setdefault((benchmark, problem), found.answer)) != found.answer:
            raise InputError(f"{where} has the answer {found.answer!r}, but earlier {first!r}.")
        return _filled(found, where)

    def finish(self, warn: Warn) -> None:
        check_spelling(self._golds, warn)

    def _read(self, record: Record) -> Reference:
        other = record.first_of(_OTHER_GOLDS)
        if other and not any(map(record.has, ANSWER_COLUMNS)):
            gold = record.get(other)  # as verl has it, a list holds answers of which any will do
            gold = gold[0] if isinstance(gold, list) and len(gold) == 1 else gold
            record = record._replace(
                fields=record.fields | {"reward_model": {"ground_truth": gold}}
            )
        task, (answer, metadata, *_) = read_gold(record, self._settings)
        return Reference(task, answer, json.dumps(metadata))


class ListedGolds:
    """A problem is found by its text, by the id that `prepare` gives it, or by the file's own."""

    def __init__(self, settings: ProblemSettings, by_id: bool, warn: Warn) -> None:
        self._name, self._only_by_id = settings.file or settings.source, by_id
        rows = [read_row(record, settings) for record in read_rows(settings, Path(), warn)]
        check_spelling([(record, p.task, p.answer) for record, p, *_ in rows], warn)
        ids, aliases, self._by_text = (dict[str, Reference | None]() for _ in range(3))
        for record, p, *_ in rows:
            text, opening = text_hash(p.text), "".join(p.text.split())[:_OPENING]
            found = Reference(p.task, p.answer, json.dumps(p.metadata), text, opening)
            own = [(aliases, record.text(name)) for name in _OTHER_IDS]
            for table, key in ((ids, p.problem_id), (self._by_text, text), *own):
                first = table.setdefault(key, found) if key else None
                if first and (first.answer, first.text_hash) != (found.answer, found.text_hash):
                    table[key] = None
        self._by_id = aliases | ids
        self._unanswered = {(r.text_hash, r.answer) for r in self._by_id.values() if r}

    def find(self, row: Logged, _: str, problem: str) -> Reference:
        where = f"{row.record.place}: problem {row.problem_id or problem}"
        text = "" if self._only_by_id or row.record.has("problem_id") else row.text
        found = self._by_text.get(text_hash(text)) if text else None
        if not (found := found or self._by_id.get(row.problem_id)):
            twice = row.problem_id in self._by_id
            cause = "has two golds, or is two problems' id, in" if twice else "is not in"
            raise InputError(f"{where} {cause} {self._name}.")
        # Tools number problems in their own way, so an equal number proves little.
        text = "".join(text.split())
        if text and found.opening not in text and text[:_OPENING] not in found.opening:
            raise InputError(
                f"{where} has another text in {self._name}. If they are one problem, name the "
                "ids' column with --id-column."
            )
        self._unanswered.discard((found.text_hash, found.answer))
        return _filled(found, where)

    def finish(self, warn: Warn) -> None:
        if self._unanswered:
            warn(f"{len(self._unanswered):,} problems have no response, and are left out.")


def _filled(found: Reference, where: str) -> Reference:
    if lacks_gold(found.task, found.answer):
        raise InputError(f"{where} has an empty gold.")
    return found
