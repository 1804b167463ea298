"""IFEval, judged by lm-eval's checker. A prompt counts if all of its instructions are followed."""

import json
import random
from pathlib import Path
from typing import Any

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError, import_extra
from fgrpo.formats.record import Record, plain, unpacked
from fgrpo.tasks.columns import read_prompt
from fgrpo.tasks.task import Checker, Gold, Judgement, Task

INSTRUCTIONS = "instruction_id_list"
_LETTER_FREQUENCY = "keywords:letter_frequency"


def _read_gold(record: Record, settings: ProblemSettings) -> Gold:
    record.require([INSTRUCTIONS])
    ids, kwargs = (plain(unpacked(record.get(name))) for name in (INSTRUCTIONS, "kwargs"))
    paired = isinstance(ids, list) and isinstance(kwargs, list) and 0 < len(ids) == len(kwargs)
    if not paired or not all(isinstance(arguments, dict) for arguments in kwargs):
        raise InputError(f"{record.place}: {INSTRUCTIONS} and kwargs must be lists of one length.")
    # The hub pads each with nulls, and pandas turns a padded whole number into a float.
    kwargs = [
        {k: int(v) if isinstance(v, float) else v for k, v in sorted(kw.items()) if v is not None}
        for kw in kwargs
    ]
    prompt = "".join(message["content"] for message in read_prompt(record, settings)[-1:])
    return Gold("", {"prompt": prompt, INSTRUCTIONS: ids, "kwargs": kwargs})


def _lacks_punkt() -> str | None:
    try:
        import nltk

        nltk.data.find("tokenizers/punkt_tab")
    except (ImportError, LookupError):
        return "NLTK's Punkt tables. Run: python -m nltk.downloader punkt_tab"
    return None


def _make_checker(settings: GraderSettings, _: Path) -> Checker:
    langdetect = import_extra("langdetect", "ifeval")
    utils = import_extra("lm_eval.tasks.ifeval.utils", "ifeval")  # downloads Punkt, if it can
    known = utils.instructions_registry.INSTRUCTION_DICT.keys()
    _count_any_sign(utils.instructions_registry.INSTRUCTION_DICT)
    if lacking := _lacks_punkt():
        raise InputError(f"IFEval needs {lacking}, or point NLTK_DATA at a copy.")
    import nltk

    nltk.word_tokenize("Loaded now, and not against a deadline.")
    langdetect.DetectorFactory.seed = 0
    langdetect.detect("So are the language profiles.")
    test = getattr(utils, f"test_instruction_following_{'loose' if settings.loose else 'strict'}")

    def check(response: str, gold: Gold) -> Judgement:
        if unknown := set(gold.metadata[INSTRUCTIONS]) - known:
            raise InputError(f"lm-eval knows no IFEval instruction '{min(unknown)}'.")
        # The checker draws at random any argument that it rejects.
        random.seed(gold.metadata["prompt"])
        result = test(utils.InputExample(key=0, **gold.metadata), response)
        return Judgement(result.follow_all_instructions, json.dumps(result.follow_instruction_list))

    return check


def _count_any_sign(checkers: dict[str, Any]) -> None:
    """Makes lm-eval's checker count a sign such as `#`, for which it would draw a letter."""

    class SignFrequency(checkers[_LETTER_FREQUENCY]):  # type: ignore[misc,valid-type]
        def build_description(self, **arguments: Any) -> Any:
            description = super().build_description(**arguments)
            if len(sign := str(arguments.get("letter") or "").strip()) == 1:
                self._letter = sign.lower()
            return description

    checkers[_LETTER_FREQUENCY] = SignFrequency


TASK = Task(
    read_prompt,
    _read_gold,
    _make_checker,
    answers="none",
    version=4,
    needs_answer=False,
    template={"enable_thinking": False},
    recognises=lambda record: record.get(INSTRUCTIONS),
    columns=(INSTRUCTIONS,),
    id_column="key",
    extra="ifeval",
    lacks=_lacks_punkt,
)
