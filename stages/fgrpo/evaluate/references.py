"""The gold that a logged sample is graded against: its own, or one from a file of problems."""

import re
from collections import defaultdict
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, question_of, text_hash
from fgrpo.formats.record import Record
from fgrpo.formats.samples.files import BadRow, gold_mark
from fgrpo.formats.samples.layouts import Logged
from fgrpo.formats.samples.messages import listed, messages_in
from fgrpo.formats.text import Warn
from fgrpo.prepare.reading import by_own_tasks, check_spelling, read_gold, read_row
from fgrpo.prepare.sources import read_rows
from fgrpo.tasks import choice
from fgrpo.tasks.columns import ANSWER_COLUMNS, PROBLEM_COLUMNS
from fgrpo.tasks.task import Gold

_OTHER_IDS = ("id", "unique_id", "question_id", "task_id", "custom_id", "idx", "index", "key")
_OTHER_GOLDS = ("gts", "gt", "target", "gold")  # verl's, Qwen2.5-Math's, the harnesses' and ours
_OPENING = 40


class Reference(NamedTuple):
    task: str
    gold: Gold
    shuffled: bool
    """Whether the order of the options is fgrpo's own, which another tool did not use."""
    prompt: Chat
    """The prompt in the file of problems, or in the column that the user names."""
    text_hash: str = ""
    task_id: str = ""
    """A code problem's id, which stands whatever the tool calls it."""

    @property
    def mark(self) -> str:
        return gold_mark(self.gold.answer, self.gold.metadata.get("options"))


class OwnGolds:
    """Reads each gold from the sample's own row."""

    def __init__(self, settings: ProblemSettings) -> None:
        self._settings = settings
        # Beside a `question`, a response's `prompt` is what the model saw, and no rival to it.
        self._prompted = settings.model_copy(
            update={"problem_column": settings.problem_column or "prompt"}
        )
        self._spelt: dict[tuple[str, str], Record] = {}

    def find(self, row: Logged) -> Reference:
        record = row.gold or row.record
        # A harness asked for its target's letter, however its data set writes the answer.
        letter = row.gold and choice.letter_in(listed(record.get("target") or "")[0])
        chosen = self._settings.answer_column or self._settings.task not in (None, "choice")
        if letter and not chosen and not choice.is_shuffled(record):
            return Reference("choice", Gold(letter, {}), False, [])
        added: dict[str, object] = {}
        if not any(map(record.has, PROBLEM_COLUMNS)):  # a user's reward may read it
            added["prompt"] = row.prompt or row.text
        if (other := record.first_of(_OTHER_GOLDS)) and not any(map(record.has, ANSWER_COLUMNS)):
            given = record.get(other)  # as verl has it, a list holds answers of which any will do
            given = given[0] if isinstance(given, list) and len(given) == 1 else given
            added["reward_model"] = {"ground_truth": given}
        settings = self._prompted if record.get("prompt") else self._settings
        try:
            task, gold = read_gold(record._replace(fields=record.fields | added), settings)
        except InputError as error:
            hint = " If the golds are in another file, name it with --problems."
            lacks = "reward_model" not in added and not any(map(record.has, ANSWER_COLUMNS))
            raise BadRow(f"{error}{hint * lacks}") from None
        self._spelt.setdefault((task, gold.answer), record._replace(fields={}))
        column = self._settings.problem_column
        prompt = messages_in(record.get(column), record.place) if column else []
        own = gold.metadata.get("text_hash", ""), _task_id(task, record)
        return Reference(task, gold, choice.is_shuffled(record), prompt, *own)

    def finish(self, warn: Warn) -> None:
        check_spelling([(record, *gold) for gold, record in self._spelt.items()], warn)


class ListedGolds:
    """Finds a problem by its text, by the id that `prepare` gives it, or by the file's own."""

    def __init__(self, settings: ProblemSettings, by_id: bool, warn: Warn) -> None:
        self._name, self._only_by_id = settings.file or settings.source, by_id
        records = list(read_rows(settings, Path(), warn))
        settings = by_own_tasks(records, settings)
        rows = [read_row(record, settings) for record in records]
        check_spelling([(record, p.task, p.answer) for record, p, *_ in rows], warn)
        self._prepared, self._own, self._texts = (_Index(dict) for _ in range(3))
        for record, p, *_ in rows:
            gold, shuffled = Gold(p.answer, p.metadata), choice.is_shuffled(record)
            found = Reference(
                p.task, gold, shuffled, p.prompt, p.text_hash, _task_id(p.task, record)
            )
            same = found.text_hash, found.mark
            # Whoever knows this id has seen the prompt that `prepare` made.
            ours = shuffled and not record.has("problem_id")
            self._prepared[p.problem_id][same] = found._replace(shuffled=False) if ours else found
            for name in filter(None, map(record.name, ("problem_id", *_OTHER_IDS))):
                self._own[name][same] = found
            bare = (record.get(name) for name in PROBLEM_COLUMNS)
            for text in (p.text, *(text for text in bare if isinstance(text, str))):
                self._texts[text_hash(text)][same] = found
        self._unanswered = {same for found in self._prepared.values() for same in found}

    def find(self, row: Logged) -> Reference:
        text = "" if self._only_by_id or row.record.has("problem_id") else row.question or row.text
        where = f"{row.record.place}: problem {row.problem_id or text_hash(text)}"
        by_text = self._texts.get(text_hash(text), {}) if text else {}
        by_id = self._prepared.get(row.problem_id) or self._own.get(row.problem_id, {})
        by_id = by_id or self._own.get(row.problem_id.removeprefix("Mbpp/"), {})  # evalplus's name
        # Among problems of one text, the row's own gold or its id may say which it is.
        stated = {same: found for same, found in by_text.items() if same[1] == row.stated_mark}
        if not (fitting := next((of for of in (by_text, stated, by_id) if len(of) == 1), None)):
            cause = "has two golds, or is two problems' id, in" if by_text or by_id else "is not in"
            raise BadRow(f"{where} {cause} {self._name}.")
        ((same, found),) = fitting.items()
        # Tools number problems in their own way, so an equal number proves little.
        text = "".join(text.split())
        known = "".join(
            "".join(m["content"] for m in found.prompt if m["role"] != "system").split()
        )
        if (
            fitting is by_id
            and text
            and known[:_OPENING] not in text
            and text[:_OPENING] not in known
        ):
            raise InputError(
                f"{where} has another text in {self._name}. If they are one problem, name the "
                "ids' column with --id-column."
            )
        self._unanswered.discard(same)
        return found

    def finish(self, warn: Warn) -> None:
        if self._unanswered:
            warn(f"{len(self._unanswered):,} problems have no response, and are left out.")


def _task_id(task: str, record: Record) -> str:
    return record.name("task_id") if task == "code" and not record.has("problem_id") else ""


_Index = defaultdict[str, dict[tuple[str, str], Reference]]
"""For each name, the distinct problems that go by it."""


def as_shown(found: Reference, row: Logged) -> Gold:
    """A multiple-choice gold, under the letter that its option had in the model's prompt."""
    gold, record = found.gold, row.gold or row.record
    if found.task != "choice" or not gold.answer:
        return gold
    known = gold.metadata.get("options", [])
    right = _squeezed(known[ascii_uppercase.index(gold.answer)]) if known else ""
    orders = choice.options_in(question_of(row.prompt) or row.text), choice.listed_options(record)
    shown = max(orders, key=lambda order: (right in map(_squeezed, order), bool(order)))
    letters = dict(zip(ascii_uppercase, shown, strict=False))
    if not known:
        return Gold(gold.answer, {"options": shown}) if gold.answer in letters else gold
    same = [letter for letter, text in letters.items() if _squeezed(text) == right]
    if len(same) != 1 and found.shuffled:
        stated = (listed(record.get(name)) for name in ("answer", *_OTHER_GOLDS))
        same = [letter for golds in stated if golds and (letter := choice.letter_in(golds[0]))][:1]
        if not same:
            raise BadRow(
                f"{record.place}: the row does not say in which order the model saw the options. "
                "Add its prompt, or give the file that `fgrpo prepare` wrote as --problems."
            )
    elif len(same) != 1 or list(map(_squeezed, shown)) == list(map(_squeezed, known)):
        return gold
    return Gold(same[0], {"options": shown} if same[0] in letters else {})


def _squeezed(option: str) -> str:
    """An option's first line, which is all that is read from a prompt, without its spaces."""
    return re.sub(r"\s", "", option.strip().partition("\n")[0])
