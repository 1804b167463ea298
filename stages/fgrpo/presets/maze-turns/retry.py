"""A maze that may be tried again. After each failure, the model is shown how far it got."""

MOVES = {"U": (-1, 0), "D": (1, 0), "L": (0, -1), "R": (0, 1)}


class Maze:
    def reset(self, problem: str) -> None:
        self.rows = problem.split()  # the prompt shows the maze already

    def step(self, text: str) -> tuple[str, float, bool, bool, dict[str, str]]:
        """Walks from the start, and writes each move into the passage that it goes through."""
        grid, row, column = [list(line) for line in self.rows], 0, 0
        inside = range(len(grid))
        for move in text:
            down, right = MOVES.get(move, (-len(grid), 0))
            if not (row + down in inside and column + right in inside):
                break
            if grid[row + down][column + right] == "#":
                break
            grid[row + down][column + right] = move
            row, column = row + 2 * down, column + 2 * right
        else:
            if row == column == len(grid) - 1:
                return "", 1.0, True, False, {}
        return "\n".join(map("".join, grid)), 0.0, False, False, {}
