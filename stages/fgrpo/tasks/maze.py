"""Perfect mazes: exactly one path leads from the top-left cell to the bottom-right one."""

import hashlib
import random
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fgrpo.config.data import MazeData, ProblemSettings
from fgrpo.config.validation import validate
from fgrpo.errors import InputError
from fgrpo.formats.problems import Problem
from fgrpo.tasks import columns, math
from fgrpo.tasks.task import Task

WALL, OPEN = "#", "."
MOVES = {"U": (-1, 0), "D": (1, 0), "L": (0, -1), "R": (0, 1)}
LEGEND = "S start, G goal, o the path, @ its end, X the wall that it hit"
_TEST_ONE_IN = 8
_PATIENCE = 20_000
_MOST_AT_ONCE, _MOST_DRAWS = 4096, 2**24
_UNSEEN = len(MOVES)


def generate(data: MazeData) -> list[Problem]:
    return [
        Problem(key, [{"role": "user", "content": grid}], "maze", path)
        for key, grid, path in zip(*make(data), strict=True)
    ]


def make(data: MazeData) -> tuple[list[str], list[str], list[str]]:
    """Ids, grids and paths of distinct mazes. A maze's hash decides its split, not the seed."""
    grids: dict[str, str] = {}
    paths, misses = [], 0
    wanted, test = data.skip + data.count, data.split == "test"
    for grid, path in _mazes(data.size, data.seed, wanted * _TEST_ONE_IN):
        key = hashlib.sha256(grid.replace("\n", " ").encode()).hexdigest()[:16]  # as text_hash
        if (int(key, 16) % _TEST_ONE_IN == 0) == test and key not in grids:
            grids[key], misses = grid, 0
            paths.append(path)
            if len(paths) == wanted:
                break
        elif (misses := misses + 1) > _PATIENCE:
            raise InputError(
                f"Found only {len(grids)} distinct {data.split} mazes of size {data.size}. "
                "Lower count or raise size."
            )
    return list(grids)[data.skip :], list(grids.values())[data.skip :], paths[data.skip :]


def _rows(settings: ProblemSettings) -> Iterator[dict[str, str]]:
    given = {"task": "maze", "split": settings.split, "count": 1, "seed": settings.seed}
    data = validate(MazeData, given | settings.options, "options")
    for grid, path in _mazes(data.size, data.seed, _MOST_AT_ONCE):
        yield {"identity": grid, "problem": grid, "answer": path}


def _mazes(size: int, seed: int, expected: int) -> Iterator[tuple[str, str]]:
    """Carves many mazes side by side. Each takes one random draw to start, and one a wall."""
    *key, position = random.Random(seed).getstate()[1]
    rng = np.random.RandomState()  # the same numbers as Python's generator, in bulk
    rng.set_state(("MT19937", np.array(key, np.uint32), position, 0, 0.0))
    draws = 1 + 2 * size * (size - 1)
    at_once = max(1, min(expected, _MOST_AT_ONCE, _MOST_DRAWS // draws))
    while True:
        entered = _carve(size, rng.random_sample((at_once, draws)))
        yield from zip(_grids(entered), _paths(entered), strict=True)


def _carve(size: int, uniforms: NDArray[np.float64]) -> NDArray[np.uint8]:
    """Carves by randomised Prim. For [row, column, maze], gives the move that enters the cell."""
    count, side = len(uniforms), size + 2
    cells = np.zeros((side, side, count), np.uint8)  # with a border that is never entered
    cells[1:-1, 1:-1] = _UNSEEN
    entered, every = cells.reshape(-1), np.arange(count)
    # A column is one maze's list of 4 * cell + move.
    frontier = np.zeros((uniforms.shape[1] + 1, count), np.min_scalar_type(4 * side**2))
    frontier[0], length = 4 * (side + 1), np.ones(count, np.intp)
    flat, places = frontier.reshape(-1), np.arange(len(frontier), dtype=frontier.dtype)[:, None]
    for uniform in np.ascontiguousarray(uniforms.T):
        chosen, longest = (uniform * length).astype(np.intp), length.max()
        item = flat.take(chosen * count + every).astype(np.intp)
        later = places[:longest] >= chosen.astype(frontier.dtype)
        frontier[:longest] += later * (frontier[1 : longest + 1] - frontier[:longest])  # a pop
        length -= 1
        new = np.flatnonzero(entered.take((item >> 2) * count + every) == _UNSEEN)
        cell, end = item[new] >> 2, length[new]
        here = cell * count + new
        entered[here] = item[new] & 3
        for move, (down, right) in enumerate(MOVES.values()):
            step = down * side + right
            flat[end * count + new] = 4 * (cell + step) + move
            end += entered.take(here + step * count) == _UNSEEN  # or else it is written over
        length[new] = end
    return cells[1:-1, 1:-1]


def _grids(entered: NDArray[np.uint8]) -> list[str]:
    """The squares inside each maze's outer wall."""
    size, _, count = entered.shape
    up, down, left, right = (entered == move for move in range(len(MOVES)))
    up[0, 0] = False  # the start is not entered at all
    is_open = np.zeros((2 * size - 1, 2 * size, count), np.uint8)
    is_open[::2, ::2] = True
    is_open[1::2, ::2] = up[:-1] | down[1:]
    is_open[::2, 1:-1:2] = left[:, :-1] | right[:, 1:]
    text = ord(WALL) + is_open * (ord(OPEN) - ord(WALL))
    text[:, -1], text[-1, -1] = ord("\n"), ord(" ")
    joined: bytes = text.reshape(-1, count).T.tobytes()
    return joined.decode().split(" ")[:-1]


def _paths(entered: NDArray[np.uint8]) -> list[str]:
    """Each maze's solution, found by walking back from the goal."""
    size, _, count = entered.shape
    entered, every = entered.reshape(-1, count), np.arange(count)
    steps = np.array([down * size + right for down, right in MOVES.values()])
    letters = np.frombuffer("".join(MOVES).encode(), np.uint8)
    cell, walked = np.full(count, size**2 - 1), [np.full(count, ord(" "), np.uint8)]
    while (away := cell > 0).any():
        move = entered[cell, every]
        walked.append(np.where(away, letters[move], ord(" ")))
        cell -= away * steps[move]
    return np.stack(walked[::-1], 1).tobytes().decode().split()


def _moves(reply: str, _question: str = "") -> str:
    return "".join(reply.split())


def draw(maze: str, response: str) -> str:
    """Draws the response's path on the maze, up to a wall or anything that is not a move."""
    inside = maze.splitlines()
    border = WALL * (len(inside) + 2)
    grid = [list(line) for line in (border, *(WALL + row + WALL for row in inside), border)]
    row = column = 1
    end = "@"
    for move in _moves(response):
        if move not in MOVES:
            break
        down, right = MOVES[move]
        if grid[row + down][column + right] == WALL:
            grid[row + down][column + right], end = "X", "o"
            break
        grid[row][column] = grid[row + down][column + right] = "o"
        row, column = row + 2 * down, column + 2 * right
    grid[row][column] = end
    grid[1][1] = "S"
    if grid[-2][-2] == OPEN:
        grid[-2][-2] = "G"
    return "\n".join(" ".join(line).replace(OPEN, " ") for line in grid)


TASK = Task(
    columns.read_prompt,
    math.read_gold,
    None,
    _moves,
    answers="one",
    generate=_rows,
    make_plain=make,
    draw=draw,
    legend=LEGEND,
)
