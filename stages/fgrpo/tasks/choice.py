"""Multiple choice: in GPQA's layout, with the options in columns, or already in the question."""

import re
from itertools import takewhile
from string import ascii_uppercase
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError
from fgrpo.formats.problems import Chat, question_of, text_hash
from fgrpo.formats.record import Record, as_text, unpacked
from fgrpo.tasks import columns
from fgrpo.tasks.choice_finding import find_letter
from fgrpo.tasks.sentences import own_words
from fgrpo.tasks.task import MATH_PROMPT, Gold, Judgement, Task

_RIGHT = "correct_answer"
_WRONG = re.compile(r"incorrect_answer_?\d*")
_LISTS = ("choices", "options")
_OTHER_GOLDS = ("answerkey", "label", "correct")
_INSTRUCTION = "Answer with the letter of the correct option."
_MARK = r"\(?{} ?(?:\)|[.:](?![a-zA-Z]\.))\s*"


def has_options(record: Record) -> bool:
    return bool(_wrong_answers(record) or _listed(record))


def is_shuffled(record: Record) -> bool:
    """Whether the row gives its options in no order, as GPQA does, so that they get ours."""
    return bool(_wrong_answers(record))


def listed_options(record: Record) -> list[str]:
    return list(_listed(record).values())


def letter_in(gold: object) -> str:
    """The letter of a gold such as `B` or `(B)`. Empty for any other gold."""
    text = gold.strip() if isinstance(gold, str) else ""
    return text.strip("().").upper() if re.fullmatch(r"[A-J][).]?|\([A-Ja-j]\)", text) else ""


def options_in(prompt: str) -> list[str]:
    """The last options that a prompt lists a line each. Earlier ones may be a worked example's."""
    found, run = list[str](), list[str]()
    for letter, text in re.findall(r"^[ \t]*\(?([A-Z])[).:][ \t]+(.+)", prompt, re.MULTILINE):
        if letter in ("A", ascii_uppercase[len(run) : len(run) + 1]):
            run = [text.strip()] if letter == "A" else [*run, text.strip()]
            found = run if len(run) > 1 else found
    return found


def _wrong_answers(record: Record) -> list[str]:
    return [record.text(name) for name in record.fields if _WRONG.fullmatch(name)]


def _listed(record: Record) -> dict[str, str]:
    """The options in their given order, by their own labels or else by letter."""
    for name in _LISTS:
        what = f"{record.place}: each of '{name}'"
        if options := _labelled(unpacked(record.get(name)), what):
            return options
    for prefix in ("", "option_"):
        if record.has(f"{prefix}c"):
            letters = takewhile(record.has, (prefix + letter for letter in ascii_uppercase))
            return {name[-1]: record.text(name) for name in letters}
    return {}


def _labelled(value: Any, what: str) -> dict[str, str]:
    if isinstance(value, str):
        return _in_text(value)
    if isinstance(value, list) and all(isinstance(x, dict) and "label" in x for x in value):
        value = {option["label"]: option.get("text") for option in value}
    elif isinstance(value, list) and all(isinstance(x, dict) for x in value):  # as in NeMo Gym
        pairs = [item for option in value for item in option.items() if item[1] is not None]
        value = dict(pairs) if len(dict(pairs)) == len(pairs) == len(value) else value
    if isinstance(value, dict):
        if all(isinstance(value.get(key), list) for key in ("label", "text")):  # as in ARC
            value = dict(zip(value["label"], value["text"], strict=False))
        given = {str(k).upper(): as_text(v, what) for k, v in value.items() if v is not None}
        return dict(sorted(given.items())) if all(len(k) == 1 for k in given) else given
    texts = [as_text(option, what) for option in value] if isinstance(value, list) else []
    if len(texts) > len(ascii_uppercase):
        raise InputError(f"{what} needs a letter, but there are more options than letters.")
    options = dict(zip(ascii_uppercase, texts, strict=False))
    marks = {a: re.match(_MARK.format(a), text, re.IGNORECASE) for a, text in options.items()}
    lettered = {a: options[a][mark.end() :] for a, mark in marks.items() if mark}
    return lettered if len(lettered) == len(options) and all(lettered.values()) else options


def _in_text(text: str) -> dict[str, str]:
    """The options in a text such as `A) 21 B) 23`, each marked as the first one is."""
    if not (first := re.match(r"\s*(\(?)([Aa])( ?[).:])", text)):
        return {}
    options, rest = {}, text[first.end() :]
    for letter, after in zip(ascii_uppercase, [*ascii_uppercase[1:], "\0"], strict=True):
        mark = re.escape(first[1] + (after if first[2] == "A" else after.lower()) + first[3])
        option, *more = re.split(rf"(?<![^\s,;]){mark}" if not first[1] else mark, rest, maxsplit=1)
        options[letter] = option.strip().rstrip(",;").strip()
        if not more:
            break
        rest = more[0]
    return options if len(options) > 1 else {}


def _options(record: Record, settings: ProblemSettings) -> list[str]:
    """The row's options. GPQA's are shuffled by a hash of the question, alike on every machine."""
    options = listed_options(record)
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
    shown = set(columns.template_columns(settings)) & {*_LISTS, "c", "option_c"}
    if not options or shown or (settings.problem_column == columns.GYM_PROMPT and _shows(chat)):
        return chat
    listed = "\n".join(f"({a}) {text}" for a, text in zip(ascii_uppercase, options, strict=False))
    return columns.appended(chat, f"{listed}\n\n{_INSTRUCTION}")


def _shows(chat: Chat) -> bool:
    return bool(options_in(question_of(chat)))


def _read_gold(record: Record, settings: ProblemSettings) -> Gold:
    options = _options(record, settings)
    known = {"options": options} if options else {}
    if _wrong_answers(record):
        right = record.text(_RIGHT)
        return Gold(right and ascii_uppercase[options.index(right)], known)
    usual = any(record.get(name) is not None for name in columns.ANSWER_COLUMNS)
    names = columns.ANSWER_COLUMNS + (() if usual else _OTHER_GOLDS)
    names = (settings.answer_column,) if settings.answer_column else names
    text = columns.one_reading(record, names, "answer_column", record.text) or ""
    return Gold(text and _gold_letter(text, options, record, settings.first_option), known)


def _gold_letter(text: str, options: list[str], record: Record, first: int | None) -> str:
    letters = list(ascii_uppercase[: len(options) or None])
    label, labels = text.strip("().").upper(), list(_listed(record)) or letters
    if first is not None and (position := re.fullmatch(r"(\d{1,2})(?:\.0)?", text)):
        if 0 <= (index := int(position[1]) - first) < len(letters):
            return letters[index]
        raise InputError(f"{record.place}: counting from {first}, there is no option {text}.")
    if label in labels:
        return letters[labels.index(label)]
    # A small number could also be a position, counted from 0 or from 1.
    is_position = text.removesuffix(".0") in map(str, range(len(letters) + 1))
    if options.count(text) == 1 and not is_position:
        return letters[options.index(text)]
    for letter, option in zip(letters, options, strict=False):
        if re.fullmatch(_MARK.format(letter) + re.escape(option), text):
            return letter
    advice = (
        "If it is a position, set first_option to the first option's number, 0 or 1."
        if is_position
        else "If this is not multiple choice, set task to math."
    )
    raise InputError(
        f"{record.place}: the answer must be an option's letter, not {text!r}. {advice}"
    )


def _check(reply: str, gold: Gold) -> Judgement:
    letter = find_letter(reply, gold.metadata.get("options", []))
    return Judgement(letter == gold.answer, letter or None)


TASK = Task(
    _read_prompt,
    _read_gold,
    lambda *_: _check,
    own_words,
    answers="one",
    system_prompt=MATH_PROMPT,
    recognises=has_options,
    columns=_LISTS,
    shows_options=has_options,
    version=4,
)
