"""Edited golds of real data sets. `pytest -s` prints the rates, beside plain math-verify's."""

import json

import pytest

from fgrpo.tasks.math.finding import without_dollars
from gold_edits import CHANGES, RESPELLINGS, edits
from graders import grader, math, read

pytestmark = pytest.mark.full
FILES = "deepscaler_10k.verl.parquet math500.jsonl aime24.jsonl aime25.jsonl amc23.jsonl"
FILES += " minerva.jsonl olympiadbench.jsonl gsm8k_test.jsonl"
EACH = 150


@pytest.fixture(scope="module")
def golds(reference_data):
    found = (p for name in FILES.split() for p in read(reference_data / "problems" / name).problems)
    return sorted({" ".join(without_dollars(problem.answer).split()) for problem in found})


def accepted(cases, **settings):
    with grader(**settings) as judge:
        verdicts = judge.grade([math(gold, rf"$\boxed{{{edit}}}$") for _, gold, edit in cases])
    taken = [case for case, verdict in zip(cases, verdicts, strict=True) if verdict.correct]
    print(f"\n{settings.get('math_grader', 'strict')}: {len(taken):,} of {len(cases):,} accepted")
    return taken


def test_edits_that_change_the_value_are_rejected(golds):
    cases = list(edits(golds, CHANGES, EACH))
    assert {kind for kind, *_ in cases} == set(CHANGES)
    assert accepted(cases, math_grader="math-verify")
    assert accepted(cases) == []


def test_olympiadbench_pairs_agree_but_for_its_loose_tolerances(reference_data):
    rows = json.loads((reference_data / "responses/olympiadbench_pairs.json").read_text())
    pairs = [(row["GT"], *answer.values()) for row in rows for answer in row["Ans"]]
    with grader(timeout=15) as judge:
        verdicts = judge.grade([math(gold, rf"\boxed{{{said}}}") for gold, said, *_ in pairs])
    differ = [pair for pair, v in zip(pairs, verdicts, strict=True) if v.correct != pair[-1]]
    assert (len(pairs), len(differ)) == (36, 4)
    assert all(tolerance and equal for _, _, tolerance, equal in differ)


def test_respellings_are_accepted(golds):
    cases = list(edits(golds, RESPELLINGS, EACH))
    assert {kind for kind, *_ in cases} == set(RESPELLINGS)
    assert len(accepted(cases, math_grader="math-verify")) < len(cases)
    # One real gold lacks a closing brace, so no box can hold it. `prepare` flags such golds.
    refused = {*cases} - {*accepted(cases, timeout=60)}
    assert all(gold.count("{") > gold.count("}") for _, gold, _ in refused)
