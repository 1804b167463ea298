"""SynLogic, judged by the official verifiers in a checkout that the user names."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import NEEDS_VERIFIERS, GraderSettings
from fgrpo.errors import InputError, import_extra
from fgrpo.files import user_path
from fgrpo.formats.problems import Chat
from fgrpo.formats.record import Record, plain, unpacked
from fgrpo.tasks import columns, scorer_gaps
from fgrpo.tasks.answers import TAGGED, only_answer
from fgrpo.tasks.arithmetic import evaluate
from fgrpo.tasks.task import Checker, Gold, Judgement, Task

GAME = "extra_info.game_data_str"
_INSTRUCTION = "Give your final answer, in the format asked for, between <answer> and </answer>."


def _game(record: Record) -> dict[str, Any]:
    record.require([GAME])
    game = plain(unpacked(record.get(GAME)))
    if not isinstance(game, dict) or not {"question", "answer"} <= game.keys():
        raise InputError(f"{record.place}: {GAME} must be JSON with a question and an answer.")
    return game


def _read_prompt(record: Record, settings: ProblemSettings) -> Chat:
    if columns.has_prompt(record, settings):
        return columns.read_prompt(record, settings)
    question = str(_game(record)["question"] or "").strip()
    return columns.user_message(question and f"{question}\n\n{_INSTRUCTION}")


def _read_gold(record: Record, _: ProblemSettings) -> Gold:
    """The row's family and puzzle. Many families check the puzzle itself, and store no answer."""
    record.require(["data_source"])
    game = _game(record)
    answer = game["answer"] if isinstance(game["answer"], str) else json.dumps(game["answer"])
    return Gold(answer, {"family": record.text("data_source").rpartition("/")[2], "game": game})


def tagged_answer(reply: str, question: str) -> str:
    """The answer between the tags, which is the only place where the benchmark looks."""
    return only_answer(reply, question, lambda _, rank: rank == TAGGED)


def _make_checker(settings: GraderSettings, root: Path) -> Checker:
    if not settings.verifiers:
        raise InputError(f"{NEEDS_VERIFIERS}.")
    checkout = (root / user_path(settings.verifiers)).resolve()
    if not (checkout / "task2verifier.py").is_file():
        raise InputError(f"{checkout} has no task2verifier.py. {NEEDS_VERIFIERS}.")
    sys.path.insert(0, str(checkout))
    verifiers = import_extra("task2verifier", "synlogic").verifier_classes
    puzzle = importlib.import_module("base.data").Data
    # Several verifiers pass the model's text to eval(). A module's own name hides the built-in.
    for module in list(sys.modules.values()):
        if _belongs(vars(module).get("__file__") if module else None, checkout):
            vars(module).update(eval=evaluate, exec=evaluate)

    def check(response: str, gold: Gold) -> Judgement:
        if (family := gold.metadata["family"]) not in verifiers:
            raise InputError(f"{checkout} has no verifier for '{family}'.")
        if not response:
            return Judgement(False)
        game = gold.metadata["game"]
        accepted = float(verifiers[family]().verify(puzzle(**game), response) or 0) >= 1
        correct = accepted and scorer_gaps.passes(scorer_gaps.SYNLOGIC, family, response, game)
        return Judgement(correct, response)

    return check


def _belongs(file: str | None, checkout: Path) -> bool:
    """Whether a file is SynLogic's own, and not of an environment inside its checkout."""
    return bool(file and Path(file).is_relative_to(checkout) and "site-packages" not in file)


TASK = Task(
    _read_prompt,
    _read_gold,
    _make_checker,
    tagged_answer,
    needs_answer=False,
    recognises=lambda record: record.get(GAME),
    columns=(GAME,),
    version=4,
)
