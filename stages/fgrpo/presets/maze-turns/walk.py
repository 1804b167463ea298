"""A maze in several turns. The model is stopped at its first wrong move, and goes on from there."""


class Maze:
    def reset(self, answer: str) -> None:
        """`answer` is the row's column with the one path. The prompt shows the maze already."""
        self.path, self.walked = answer, ""

    def step(self, text: str) -> tuple[str, float, bool, bool, dict[str, str]]:
        """The observation is the way so far, and `#` for the move that failed."""
        for move in text:
            if not self.path.startswith(self.walked + move):
                return self.walked + "#", 0.0, False, False, {}
            self.walked += move
            if self.walked == self.path:
                return self.walked, 1.0, True, False, {}
        return self.walked, 0.0, False, False, {}
