"""The data sets that are known by name: the paper's, GSM8K, HumanEval and MBPP."""

from typing import Any


def _hub(source: str, split: str, task: str = "math", **more: object) -> dict[str, object]:
    return {"source": source, "split": split, "task": task, **more}


CATALOGUE = {
    "deepscaler": _hub("agentica-org/DeepScaleR-Preview-Dataset", "train", max_prompt_tokens=1024),
    "math500": _hub("HuggingFaceH4/MATH-500", "test"),
    "aime24": _hub("HuggingFaceH4/aime_2024", "train"),
    "aime25": _hub("math-ai/aime25", "test"),
    "amc23": _hub("math-ai/amc23", "test"),
    "minerva": _hub("math-ai/minervamath", "test"),
    "olympiadbench": _hub("Hothan/OlympiadBench", "train", subset="OE_TO_maths_en_COMP"),
    "gpqa_diamond": _hub("Idavidrein/gpqa", "train", "choice", subset="gpqa_diamond"),
    "ifeval": _hub("google/IFEval", "train", "ifeval"),
    "synlogic": _hub("MiniMaxAI/SynLogic", "validation", "synlogic", subset="easy"),
    "gsm8k": _hub("openai/gsm8k", "test", subset="main"),
    "humaneval": _hub("openai/openai_humaneval", "test", "code"),
    "mbpp": _hub("google-research-datasets/mbpp", "test", "code", subset="full"),
}


def with_known_settings(name: object, entry: Any) -> Any:
    """Fills in an entry whose `source`, or failing that whose own name, is in the catalogue."""
    entry = {} if entry is None else entry
    if not isinstance(entry, dict) or entry.get("task") == "maze" or "count" in entry:
        return entry
    known = CATALOGUE.get(str(entry.get("source", name)))
    return known | entry | {"source": known["source"]} if known else entry
