"""A maze as text, with a response's path on it."""

WALL, OPEN = "#", "."
MOVES = {"U": (-1, 0), "D": (1, 0), "L": (0, -1), "R": (0, 1)}
LEGEND = "S start, G goal, o the path, @ its end, X the wall that it hit"


def draw(maze: str, response: str) -> str:
    """The path stops at the first wall, or at anything that is not a move."""
    inside = maze.splitlines()
    border = WALL * (len(inside) + 2)
    grid = [list(line) for line in (border, *(WALL + row + WALL for row in inside), border)]
    row = column = 1
    end = "@"
    for move in "".join(response.split()):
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
