"""Problems whose reward comes from an environment. A row need hold no prompt and no answer."""

from fgrpo.config.data import ProblemSettings
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record, plain
from fgrpo.tasks import columns
from fgrpo.tasks.task import Gold, Task


def _read_prompt(record: Record, settings: ProblemSettings) -> Chat:
    return columns.read_prompt(record, settings) if columns.has_prompt(record, settings) else []


TASK = Task(
    _read_prompt,
    lambda record, _: Gold("", {"row": plain(record.fields)}),
    None,
    needs_answer=False,
    answers="none",
)
