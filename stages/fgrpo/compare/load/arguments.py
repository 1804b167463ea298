"""What the arguments of a comparison name: runs of a workspace, or files."""

import os
from collections.abc import Iterable
from pathlib import Path

from fgrpo.compare.load.pairing import Pair
from fgrpo.errors import InputError
from fgrpo.formats.results import Results, read_results
from fgrpo.formats.samples.scores import Scoring

AGAIN = " (again)"
"""Ends the second name of something that is compared with itself."""


class Arguments:
    """Each is a run, a path or `NAME=PATH`, which may also come as a pair."""

    def __init__(self, arguments: Iterable[str | tuple[str, Path]]) -> None:
        self.names, self.files = list[str](), dict[str, list[Path]]()
        for argument in arguments:
            if isinstance(argument, tuple):
                name, equals, path = argument[0], "=", str(argument[1])
            else:
                name, equals, path = argument.partition("=")
                if not (name and equals and path) or os.path.exists(argument):  # noqa: PTH110
                    name = path = argument
            # A run's name has neither of these, and a file has an extension.
            if equals or "." in path or os.sep in path:
                paths = self.files.setdefault(name, [])
                paths += [] if Path(path) in paths else [Path(path)]
            if name == argument or self.names[-1:] != [name]:
                self.names.append(name)
        self.runs = [name for name in dict.fromkeys(self.names) if name not in self.files]

    def read_files(self, scoring: Scoring) -> dict[str, Results]:
        return {name: read_results(paths, scoring) for name, paths in self.files.items()}

    def pairs(self, paired: bool) -> list[Pair]:
        """The first name is every run's baseline, unless the names are `paired` two by two."""
        names = self.names
        if len(names) < 2:
            raise InputError("Name a baseline and at least one run or file to compare with it.")
        if not paired:
            pairs = [(names[0], name) for name in names[1:] if name != names[0]]
        elif len(names) % 2:
            raise InputError(
                f"--pairs takes each baseline and then its run, and {names[-1]} has none."
            )
        else:
            pairs = list(zip(names[::2], names[1::2], strict=True))
        pairs = pairs or [(names[0], names[0])]
        return list(dict.fromkeys((a, b + AGAIN if a == b else b) for a, b in pairs))
