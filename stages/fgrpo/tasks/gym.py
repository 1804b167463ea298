"""reasoning-gym's generators and scorers. Only a full score is correct."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import lru_cache
from pathlib import Path
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError, import_extra, suggest
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record, plain, unpacked
from fgrpo.seeds import derive_seed
from fgrpo.tasks import columns, scorer_gaps
from fgrpo.tasks.answers import only_answer
from fgrpo.tasks.arithmetic import evaluate
from fgrpo.tasks.task import Checker, Gold, Judgement, Task

_INSTRUCTION = "Give your final answer, and nothing else, between <answer> and </answer>."
_SEEDS_A_SPLIT, _CHUNK = 2**30, 500
_FUNCTIONS = r"a?(?:sin|cos|tan|cot|sec|csc)h?|exp|log|ln|sqrt|erf|Abs|pi"
# No quote, dot after a name, underscore or longer name: nothing that Python could run.
_FORMULA = re.compile(rf"(?:\d*\.?\d++|\b(?:{_FUNCTIONS}|[a-zA-Z])\b|[-+*/^() \t])*+")


def _dataset(options: dict[str, Any], **place: int) -> Any:
    gym = import_extra("reasoning_gym", "reasoning-gym")
    options, known = dict(options), gym.factory.DATASETS
    if (name := str(options.pop("generator", ""))) not in known:
        raise InputError(f"options.generator must name a generator. {suggest(name, known)}")
    valid = [key for key in known[name][1].__dataclass_fields__ if key not in ("seed", "size")]
    if unknown := [key for key in options if key not in valid]:
        raise InputError(f"{name} has no option '{unknown[0]}'. {suggest(unknown[0], valid)}")
    try:
        return gym.create_dataset(name, **options, **place)
    except (AssertionError, TypeError, ValueError) as error:
        raise InputError(f"{name} refuses its options: {error}") from error


def _generate(settings: ProblemSettings) -> Iterator[dict[str, Any]]:
    """Endless entries. Entry i is made from seed + i, so each split has its own range of seeds."""
    first = _SEEDS_A_SPLIT * (settings.split == "test")
    start = first + derive_seed("reasoning_gym", settings.seed) % (_SEEDS_A_SPLIT // 2)
    for seed in range(start, first + _SEEDS_A_SPLIT, _CHUNK):
        dataset = _dataset(settings.options, seed=seed, size=_CHUNK)
        for index in range(_CHUNK):
            with redirect_stdout(sys.stderr):
                entry = dataset[index]
            yield entry | {"identity": entry["question"]}


def _read_prompt(record: Record, settings: ProblemSettings) -> Chat:
    chat = columns.read_prompt(record, settings)
    return chat if settings.prompt_template else columns.appended(chat, _INSTRUCTION)


def _read_gold(record: Record, settings: ProblemSettings) -> Gold:
    """The entry as JSON, with a note of its tuples, since some scorers compare with one."""
    if not isinstance(metadata := unpacked(record.get("metadata")), dict):
        raise InputError(f"{record.place}: reasoning-gym's rows need their metadata.")
    tuples = [key for key, value in metadata.items() if isinstance(value, tuple)]
    entry = plain({key: record.get(key) for key in ("question", "answer")} | {"metadata": metadata})
    options = {"generator": metadata.get("source_dataset")} | settings.options
    return Gold(str(entry["answer"] or ""), {"options": options, "entry": entry, "tuples": tuples})


def _make_checker(_: GraderSettings, __: Path) -> Checker:
    import_extra("reasoning_gym", "reasoning-gym")
    _guard_scorers()
    return _check


def _check(answer: str, gold: Gold) -> Judgement:
    score, entry = _scorer(json.dumps(gold.metadata["options"])), gold.metadata["entry"]
    for key in gold.metadata["tuples"]:
        entry["metadata"][key] = _frozen(entry["metadata"][key])

    def is_full(text: str) -> bool:
        try:
            return bool(text and score(text, entry) >= 1)
        except Exception:  # how some scorers meet a malformed answer
            return False

    # A scorer that accepts nonsense gives way to the stored answer.
    correct = is_full(answer) and (answer.lower() == gold.answer.lower() or not is_full("?"))
    generator = gold.metadata["options"]["generator"]
    correct = correct and scorer_gaps.passes(scorer_gaps.GYM, generator, answer, entry)
    return Judgement(correct, answer or None)


@lru_cache
def _scorer(options: str) -> Any:
    return _dataset(json.loads(options), seed=0, size=1).score_answer


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _guard_scorers() -> None:
    """Lets the scorers' calls of eval() and sympy's parse_expr see only plain formulas."""
    import sympy
    from sympy.parsing.sympy_parser import parse_expr

    def parse_formula(text: str, *args: Any, **kwargs: Any) -> Any:
        if not _FORMULA.fullmatch(text):
            raise ValueError("not a plain formula")
        return parse_expr(text, *args, **kwargs)

    sympy.parse_expr = parse_formula
    for name, module in list(sys.modules.items()):
        if name.startswith("reasoning_gym."):
            vars(module).update(eval=evaluate)  # a module's own name hides the built-in
            if vars(module).get("parse_expr") is parse_expr:
                vars(module).update(parse_expr=parse_formula)


TASK = Task(
    _read_prompt,
    _read_gold,
    _make_checker,
    only_answer,
    needs_answer=False,
    generate=_generate,
    extra="reasoning-gym",
    version=4,
)
