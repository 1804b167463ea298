"""A data set's rows as demonstrations: a prompt, and the turns that a warm start imitates."""

from collections.abc import Sequence

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record, unpacked
from fgrpo.prepare.reading import Row, read_row, refuse_left_out
from fgrpo.tasks import columns
from fgrpo.tasks.registry import detect_task
from fgrpo.tasks.thinking import THINKING_FIELDS

_USUAL_COLUMNS = (columns.MESSAGES, "completion")
ADVICE = "Name the column that holds the replies to learn from with warm_start.column."


def demonstrated(
    records: Sequence[Record], settings: ProblemSettings, column: str
) -> list[tuple[Row, Chat]]:
    """Each row that has a prompt and a reply, with its turns. Repeated prompts all stay."""
    found = []
    for record in records:
        name = record.require([column] if column else _USUAL_COLUMNS, ADVICE)[0]
        chat = _messages(record, name, settings)
        if own := [i for i, m in enumerate(chat) if m["role"] == "assistant"]:
            before, turns = chat[: own[0]], chat[own[0] : own[-1] + 1]
            if (row := _asked(record, before, turns, settings)).problem.prompt:
                found.append((row, turns))
    return found


def _messages(record: Record, name: str, settings: ProblemSettings) -> Chat:
    """A column as messages. Plain text is one reply."""
    as_it_stands = {"problem_column": name, "prompt_template": None, "task": "custom"}
    chat = columns.read_prompt(record, settings.model_copy(update=as_it_stands))
    listed = record.get(name)
    single = len(chat) == 1 and not isinstance(listed, list)
    if single and chat[0]["content"].strip() == record.text(name):
        return [chat[0] | {"role": "assistant"}]
    for message, given in zip(chat, unpacked(listed) if chat else (), strict=False):
        thought = next(filter(None, map(given.get, THINKING_FIELDS)), None)
        if message["role"] == "assistant" and isinstance(thought, str):
            message |= dict.fromkeys(THINKING_FIELDS, thought)  # each template reads its own
    return chat


def _asked(record: Record, before: Chat, turns: Chat, settings: ProblemSettings) -> Row:
    """A row with a task or a gold is prompted as a problem is. Any other stands as it is."""
    golds = (*columns.ANSWER_COLUMNS, columns.SOLUTION)
    known = settings.task or settings.answer_column or record.first_of(golds)
    fields = dict(record.fields)
    if known:  # a task that reads a gold finds one
        fields.setdefault(columns.SOLUTION, turns[-1]["content"])
    elif detect_task(record) == "math":  # which is only the default
        settings = settings.model_copy(update={"task": "custom"})
    if before:
        fields["prompt"] = before
        settings = settings.model_copy(update={"problem_column": "prompt"})
    elif record.has(columns.MESSAGES) and not columns.has_prompt(record, settings):
        raise InputError(f"{record.place}: no message comes before the assistant's first.")
    row = read_row(record._replace(fields=fields), settings)
    if row.problem.prompt and not (before or settings.prompt_template):
        refuse_left_out(record, row.problem)
    return row
