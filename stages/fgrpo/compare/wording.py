"""The three questions, and their answers in plain words."""

from collections.abc import Mapping
from typing import Any

QUESTIONS = {
    "subsampling": "Would resampling change it?",
    "problems": "Would it hold on other problems?",
    "seeds": "Would it hold with another training seed?",
}
TEST_NAMES = {
    "subsampling": "the m-out-of-n subsampling test",
    "problems": "a paired bootstrap over problems",
    "seeds": "a t-test across training seeds",
}
_ANSWERS = {"subsampling": ("no", "maybe")}
_HOLDS = {
    "subsampling": "is more than sampling noise",
    "problems": "should hold on other problems",
    "seeds": "should hold with other seeds",
}
_DOUBTS = {
    "subsampling": "a subsample of m is too noisy to show it",
    "problems": "may be particular to these problems",
    "seeds": "may be particular to these training seeds",
}


def significant(row: Mapping[str, Any], test: str, alpha: float) -> bool:
    return row[test] is not None and bool(row[test]["p"] < alpha)


def disagreement(row: Mapping[str, Any], alpha: float) -> str | None:
    holds = [_HOLDS[test] for test in QUESTIONS if significant(row, test, alpha)]
    doubts = [_DOUBTS[t] for t in reversed(QUESTIONS) if row[t] and not significant(row, t, alpha)]
    if not holds or not doubts:
        return None
    return f"The change {' and '.join(holds)}, but {' and '.join(doubts)}."


def answer(row: Mapping[str, Any], test: str, alpha: float) -> str:
    """Two lines: the answer with its p, and the interval."""
    if (result := row[test]) is None:
        return "unknown" if test == "seeds" else "no test"
    p = result["p"]
    word = _ANSWERS.get(test, ("yes", "unclear"))[p >= alpha]
    shown = "<0.0001" if p < 1e-4 else f"={p:.{4 if p < max(alpha, 0.01) else 3}f}"
    return f"{word} p{shown}\n[{points(result['low'])}, {points(result['high'])}]"


def points(change: float) -> str:
    return f"{100 * round(change, 12) + 0.0:+.1f}"
