import hashlib

import pytest

from fgrpo.config.data import MazeData
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import Attempt
from fgrpo.tasks.maze import generate

STEPS = {"U": (-1, 0), "D": (1, 0), "L": (0, -1), "R": (0, 1)}


def mazes(split, count, **options):
    return generate(MazeData(task="maze", split=split, count=count, **options))


def all_paths(grid, y=0, x=0, visited=frozenset()):
    if (y, x) == (len(grid) - 1,) * 2:
        yield ""
    for move, (dy, dx) in STEPS.items():
        to = (y + 2 * dy, x + 2 * dx)
        inside = min(to) >= 0 and max(to) < len(grid)
        if inside and grid[y + dy][x + dx] == "." and to not in visited:
            yield from (move + rest for rest in all_paths(grid, *to, visited | {(y, x)}))


@pytest.mark.parametrize("size", [4, 8])
def test_the_answer_is_the_only_path(size):
    for problem in mazes("train", 100, size=size):
        grid = problem.prompt[0]["content"].split("\n")
        assert [len(row) for row in grid] == [2 * size - 1] * (2 * size - 1)
        assert "".join(grid).count(".") == 2 * size**2 - 1, "not a spanning tree"
        assert list(all_paths(grid)) == [problem.answer]


@pytest.mark.parametrize("seed", [0, 1])
def test_no_test_maze_is_ever_a_training_maze(seed):
    train = {p.prompt[0]["content"] for p in mazes("train", 8000)}
    test = {p.prompt[0]["content"] for p in mazes("test", 256, seed=seed)}
    assert (len(train), len(test), train & test) == (8000, 256, set())


@pytest.mark.parametrize(
    ("split", "count", "options", "digest"),
    [
        ("train", 100, {"size": 3}, "1f02639ec227277b"),
        ("test", 256, {}, "57068dbb281db933"),
        ("train", 5000, {"size": 8, "skip": 9}, "8c63cca2ba7597dd"),
        ("test", 3, {"size": 17, "seed": 1099511627776}, "40b836bb583fd426"),
    ],
)
def test_mazes_are_those_of_the_first_release(split, count, options, digest):
    made = [(p.problem_id, p.text, p.answer) for p in mazes(split, count, **options)]
    assert hashlib.sha256(repr(made).encode()).hexdigest()[:16] == digest


def test_asking_for_more_mazes_than_exist_ends_with_a_message():
    with pytest.raises(InputError, match="Lower count or raise size"):
        mazes("train", 193, size=3)


@pytest.mark.parametrize("grade_cut_off", [False, True])
def test_only_the_exact_moves_are_correct(grade_cut_off, tmp_path):
    said = [("RRDD", True), ("RRDD", False), ("RRD", True), ("RRDDD", True), ("RR<go>DD", True)]
    with Grader(None, Runtime(), tmp_path, grade_cut_off) as grader:
        verdicts = grader.grade(
            [Attempt("p", "maze", "RRDD", "{}", text, end) for text, end in said]
        )
    assert [v.correct for v in verdicts] == [True, grade_cut_off, False, False, False]
