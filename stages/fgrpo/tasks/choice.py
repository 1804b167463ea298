"""Multiple choice: in GPQA's layout, with the options in columns, or already in the question."""

import re
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, text_hash
from fgrpo.formats.record import Record, as_text, unpacked
from fgrpo.tasks import columns
from fgrpo.tasks.boxes import final_boxes
from fgrpo.tasks.task import MATH_PROMPT, Checker, Gold, Judgement, Task

_RIGHT = "correct_answer"
_WRONG = re.compile(r"incorrect_answer_?\d*")
_INSTRUCTION = "Answer with the letter of the correct option."
_MARKUP = re.compile(r"\\(?:text\w*|math\w+)|[{}*$]|\\[()]")
# One letter: not the words "A" and "I", and not a hedge such as "A or B" or "(A)(B)".
_LETTER = (
    r"(?![AI] [a-z])\(?([A-Z])\b(?!')"
    r"(?![).:]?\s{0,9}(?:(?:,|/|and|or)\s{0,9}\(?[A-Z]\b|\([A-Z]\)))"
)
_LEAD = r"(?i:answer(?: is)?\s{0,9}:?\s{0,9})"
_BOXED = re.compile(rf"{_LEAD}?(?i:option )?{_LETTER}")
_STATED = re.compile(rf"{_LEAD}(?i:option )?{_LETTER}")
_OPENING = re.compile(rf"(?=\(?[A-Z](?:[).:]|$)){_LETTER}")


def has_options(record: Record) -> bool:
    return bool(_wrong_answers(record) or _listed(record))


def _wrong_answers(record: Record) -> list[str]:
    return [record.text(name) for name in record.fields if _WRONG.fullmatch(name)]


def _listed(record: Record) -> list[str]:
    """Options in their given order: a list, or the columns A, B, C and so on."""
    for name in ("choices", "options"):
        if isinstance(options := unpacked(record.get(name)), list) and options:
            return [as_text(option, f"{record.place}: each of '{name}'") for option in options]
    letters = list(takewhile(record.has, ascii_uppercase)) if record.has("c") else []
    return [record.text(letter) for letter in letters]


def _options(record: Record, settings: ProblemSettings) -> list[str]:
    """GPQA's are shuffled by a hash of the question, the same on every run and machine."""
    options = _listed(record)
    if wrong := _wrong_answers(record):
        record.require([_RIGHT])
        question = "\n".join(m["content"] for m in columns.read_prompt(record, settings))
        distinct = dict.fromkeys(filter(None, [record.text(_RIGHT), *wrong]))
        options = sorted(distinct, key=lambda option: text_hash(f"{question} {option}"))
    if len(options) > len(ascii_uppercase):
        raise InputError(f"{record.place}: there are more options than letters.")
    return options


def _read_prompt(record: Record, settings: ProblemSettings) -> Chat:
    chat, options = columns.read_prompt(record, settings), _options(record, settings)
    if not chat or not options:
        return chat
    listed = "\n".join(f"({a}) {text}" for a, text in zip(ascii_uppercase, options, strict=False))
    last = chat[-1] | {"content": f"{chat[-1]['content']}\n\n{listed}\n\n{_INSTRUCTION}"}
    return [*chat[:-1], last]


def _read_gold(record: Record, settings: ProblemSettings) -> Gold:
    options = _options(record, settings)
    if _wrong_answers(record):
        right = record.text(_RIGHT)
        return Gold(right and ascii_uppercase[options.index(right)], {})
    names = [settings.answer_column] if settings.answer_column else columns.ANSWER_COLUMNS
    text = columns.one_reading(record, names, "answer_column", record.text) or ""
    letters = ascii_uppercase[: len(options) or None]
    if not text or (len(letter := text.strip("().").upper()) == 1 and letter in letters):
        return Gold(text and letter, {})
    # A small number could also be a position, counted from 0 or from 1.
    if options.count(text) == 1 and text not in map(str, range(len(options) + 1)):
        return Gold(letters[options.index(text)], {})
    raise InputError(
        f"{record.place}: the answer must be an option's letter, not {text!r}. "
        "If this is not multiple choice, set task to math."
    )


def find_letter(response: str) -> str:
    """From the final box; with none, from the last "answer is", or the opening letter."""
    if boxes := final_boxes(response):
        content = _MARKUP.sub("", boxes[-1].content).strip()
        found = _BOXED.match(content.upper() if len(content) <= 3 else content)
    else:
        text = _MARKUP.sub("", response).strip()
        found = [_OPENING.match(text), *_STATED.finditer(text)][-1]
    return found[1] if found else ""


def _make_checker(_: GraderSettings, __: Path) -> Checker:
    return lambda response, gold: Judgement(response == gold.answer, response or None)


TASK = Task(
    _read_prompt,
    _read_gold,
    _make_checker,
    find_letter,
    system_prompt=MATH_PROMPT,
    recognises=has_options,
)
