"""Countdown and reasoning-gym."""

import ast
import json
import operator
from fractions import Fraction
from itertools import permutations
from pathlib import Path

import pytest

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.prepare.reading import read_problems_from
from fgrpo.prepare.sources import read_rows
from fgrpo.tasks.registry import TASKS
from fgrpo.tasks.task import Gold
from fgrpo.tasks.thinking import reply_of
from graders import answering, grader, read, write_rows

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
EASY = {"numbers": 3, "max_number": 9, "max_target": 30}


def generate(task, split="train", count=20, **settings):
    settings = ProblemSettings(task=task, split=split, count=count, **settings)
    return [row.problem for row in read_problems_from(read_rows(settings, Path()), settings)]


def countdown(response, numbers=(3, 8, 5), target=29):
    task = TASKS["countdown"]
    check = task.make_checker(GraderSettings(), Path())
    return check(
        task.narrow(reply_of(response), ""), Gold("", {"numbers": list(numbers), "target": target})
    ).score


def expressions(terms):
    if len(terms) == 1:
        yield terms[0]
    for (a, x), (b, y), *rest in permutations(terms) if len(terms) > 1 else ():
        for sign, apply in OPERATIONS.items():
            if y or sign != "/":
                yield from expressions([(f"({a}{sign}{b})", apply(x, y)), *rest])


def test_every_puzzle_has_a_solution_and_only_solutions_are_correct():
    for problem in generate("countdown", count=8, options=EASY):
        numbers, target = problem.metadata["numbers"], problem.metadata["target"]
        assert len(numbers) == 3 and max(numbers) <= 9 and target <= 30
        assert f"{numbers}" in problem.text
        tried = dict(expressions([(str(n), Fraction(n)) for n in numbers]))
        right = {text for text in tried if countdown(f"<answer>{text}</answer>", numbers, target)}
        assert right == {text for text, value in tried.items() if value == target} != set()


def test_no_test_puzzle_is_a_training_puzzle_in_another_order():
    def puzzles(*args, **settings):
        made = generate("countdown", *args, options=EASY, **settings)
        return [(*sorted(p.metadata["numbers"]), p.answer) for p in made]

    train, test = puzzles("train", 800), puzzles("test", 100, seed=1)
    assert len({*train, *test}) == 900
    assert puzzles("train", 5, skip=10) == train[10:15]


@pytest.mark.parametrize(
    ("response", "correct"),
    [
        ("<think>3 + 8</think> <answer> 3 * 8 + 5 </answer>", True),
        (" 5 + 8*3</answer>\n", True),
        (r"So \boxed{(8 \times 3) + 5 = 29}.", True),
        ("Answer: 8 × 3 + 5", True),
        ("<answer>3 + 8 + 5</answer> Wait, no. <answer>3 * 8 + 5</answer>", True),
        ("<answer>3 + 8 + 5</answer><answer>3 * 8 + 5</answer>", False),
        ("<think><answer>3 * 8 + 5</answer>", False),
        ("<answer>29</answer>", False),
        ("<answer>3 + 8 + 5 = 29</answer>", False),
        ("<answer>3 * 8 + 5 = 30</answer>", False),
        ("<answer>3 * 8 + 5 * 3 / 3</answer>", False),
        ("<answer>8 ** 5 ** 3</answer>", False),
        ("<answer>3(8) + 5</answer>", False),
        ("<answer>3 8 5</answer>", False),
        ("<answer>len('385')</answer>", False),
    ],
)
def test_countdown_verdicts(response, correct):
    assert countdown(response) is correct


def test_countdown_is_exact():
    assert countdown("<answer>8 / (3 - 8 / 3)</answer>", (3, 3, 8, 8), 24)
    assert countdown(r"\boxed{24 = \dfrac{8}{3 - \frac83}}", (3, 3, 8, 8), 24)
    assert not countdown("<answer>25 = 8 / (3 - 8 / 3)</answer>", (3, 3, 8, 8), 24)
    assert not countdown("<answer>8 / (3 - 3)</answer>", (3, 3, 8), 8)
    assert not countdown("<answer>7 // 2</answer>", (7, 2), 3)


def test_countdown_is_read_from_its_usual_files(tmp_path):
    truth = {"ground_truth": {"numbers": [3, 8, 5], "target": 29}}
    (tmp_path / "c.csv").write_text('target,nums\n29,"[3, 8, 5]"\n')
    (tmp_path / "d.csv").write_text("Numbers;Target\n[3 8 5];29.0\n")
    write_rows(tmp_path / "a.jsonl", [{"target": 29, "nums": [3, 8, 5]}])
    write_rows(tmp_path / "b.jsonl", [{"prompt": "Make 29 of [3, 8, 5].", "reward_model": truth}])
    problems = [p for file in sorted(tmp_path.iterdir()) for p in read(file).problems]
    assert [("[3, 8, 5]" in p.text, p.task) for p in problems] == [(True, "countdown")] * 4
    with grader() as judge:
        said = [answering(p, f"<answer>{a}</answer>") for p in problems for a in ("29", "3*8+5")]
        assert [verdict.correct for verdict in judge.grade(said)] == [False, True] * 4


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("countdown", {"numbers": 2, "max_number": 2}, "Found only . distinct train problems"),
        ("countdown", {"number": 2}, "Did you mean 'numbers'"),
        ("countdwn", {}, "Did you mean 'countdown'"),
        ("math", {}, "generated tasks, which are"),
    ],
)
def test_what_cannot_be_generated_is_refused(task, options, message):
    with pytest.raises(InputError, match=message):
        generate(task, options=options)


@pytest.mark.full
def test_reasoning_gym_splits_are_disjoint_and_partial_credit_is_wrong():
    import reasoning_gym

    options = {"generator": "spell_backward"}
    train, test = (generate("reasoning_gym", s, 50, options=options) for s in ("train", "test"))
    assert len({problem.text for problem in train + test}) == 100
    entry, nearly = train[0].metadata["entry"], train[0].answer[:-1] + "?"
    assert 0 < reasoning_gym.create_dataset("spell_backward").score_answer(nearly, entry) < 1
    with grader() as judge:
        said = [answering(train[0], f"<answer>{a}</answer>") for a in (train[0].answer, nearly)]
        assert [verdict[:2] for verdict in judge.grade(said)] == [(1, True), (0, False)]
    with pytest.raises(InputError, match="Did you mean 'min_word_len'"):
        generate("reasoning_gym", options=options | {"min_word_length": 3})


@pytest.mark.full
def test_reasoning_gym_runs_no_text_of_the_models(tmp_path):
    code = f"<answer>open({json.dumps(str(tmp_path / 'ran'))}, 'w')</answer>"
    names = "string_insertion spiral_matrix binary_matrix n_queens countdown puzzle24"
    names += " simple_integration intermediate_integration polynomial_multiplication"
    names += " rearc prime_factorization game_of_life_halting"  # tuples, errors, a lax scorer
    with grader(timeout=30) as judge:
        for name in names.split():
            made = generate("reasoning_gym", count=4, options={"generator": name})
            problem = next(p for p in made if "Integral" not in p.answer)  # that is no solution
            said = [answering(problem, r) for r in (f"<answer>{problem.answer}</answer>", code)]
            verdicts = [(verdict.correct, verdict.status) for verdict in judge.grade(said)]
            assert verdicts == [(True, "graded"), (False, "graded")], name
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
def test_puzzle24_needs_the_puzzles_own_numbers():
    rows = read(Path(__file__).parent / "cases/puzzle24.jsonl", task="reasoning_gym").kept
    with grader(timeout=30) as judge:
        verdicts = judge.grade([answering(r.problem, r.record.get("response")) for r in rows])
    assert [verdict.correct for verdict in verdicts] == [False, False, True, False]


# Their own scorers accept these edits of the stored answer.
NEAR_MISSES = {
    "coin_flip": lambda answer: "0",
    "complex_arithmetic": lambda answer: "nan",
    "decimal_arithmetic": lambda answer: str(float(answer) + 0.0005),
    "fraction_simplification": lambda answer: f"{answer} or 1/2",
    "gsm_symbolic": lambda answer: f"-{answer}",
    "letter_jumble": lambda answer: f"{answer} and more",
    "number_format": lambda answer: str(float(answer) + 0.005),
    "number_sorting": lambda answer: str([str(float(x) + 0.5) for x in ast.literal_eval(answer)]),
}


@pytest.mark.full
def test_no_reasoning_gym_scorer_accepts_a_wrong_answer():
    import reasoning_gym

    slow = {"composite", "acre", "codeio", "rush_hour", "sokoban", "word_ladder", "zebra_puzzles"}
    many_answers = {"jugs", "quantum_lock", "n_queens", "rubiks_cube"}  # another's may solve it
    accepted = []
    with grader(timeout=30) as judge:
        for name in sorted(reasoning_gym.factory.DATASETS.keys() - slow):
            one, other = generate("reasoning_gym", count=2, options={"generator": name})
            wrong = ["", "?", one.text, *[other.answer] * (name not in many_answers)]
            wrong += [NEAR_MISSES[name](one.answer)] if name in NEAR_MISSES else []
            wrong += one.metadata["entry"]["metadata"].get("premises", [])
            said = [answering(one, f"<answer>{a}</answer>") for a in wrong if a != one.answer]
            accepted += [(name, v.extracted) for v in judge.grade(said) if v.correct]
            if name in NEAR_MISSES:
                assert judge.grade([answering(one, f"<answer>{one.answer}</answer>")])[0].correct
    assert accepted == []
