"""The three questions, and their answers in plain words."""

from collections.abc import Mapping
from typing import Any

QUESTIONS = {
    "subsampling": "Would it hold on resampling?",
    "problems": "Would it hold on other problems?",
    "seeds": "Would it hold with another training seed?",
}
TEST_NAMES = {
    "all": "every test that applies",
    "subsampling": "the m-out-of-n subsampling test",
    "problems": "a paired bootstrap over problems",
    "seeds": "a t-test across training seeds",
}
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


def marked(row: Mapping[str, Any], underline: str, alpha: float) -> bool:
    tests = [test for test in QUESTIONS if row[test]] if underline == "all" else [underline]
    return bool(tests) and all(significant(row, test, alpha) for test in tests)


def disagreement(row: Mapping[str, Any], alpha: float) -> str | None:
    holds = [_HOLDS[test] for test in QUESTIONS if significant(row, test, alpha)]
    doubts = [_DOUBTS[t] for t in reversed(QUESTIONS) if row[t] and not significant(row, t, alpha)]
    if not holds or not doubts:
        return None
    return f"The change {' and '.join(holds)}, but {' and '.join(doubts)}."


def answer(row: Mapping[str, Any], test: str, alpha: float, interval: bool = True) -> str:
    """The answer with its p, and on a second line the interval."""
    if (result := row[test]) is None:
        return "unknown" if test == "seeds" else "no test"
    p = result["p"]
    shown = "<0.0001" if p < 1e-4 else f"={p:.{4 if p < max(alpha, 0.01) else 3}f}"
    ends = f"\n[{points(result['low'])}, {points(result['high'])}]" * interval
    return f"{'yes' if p < alpha else 'unclear'} p{shown}{ends}"


def points(change: float) -> str:
    """With as many digits as it takes to show a change that is not zero."""
    value = 100 * round(change, 9) + 0.0
    digits = next((d for d in range(1, 8) if round(value, d)), 1)
    return f"{value:+.{digits}f}"


def percent(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1" if 0 < share < 0.0005 else f"{100 * share:.1f}"


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):g}%"
