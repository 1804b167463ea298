"""What the arguments of a comparison name: runs of a workspace, or files."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fgrpo.compare.load.pairing import Pair
from fgrpo.errors import InputError
from fgrpo.formats.results import Results


class Sources(NamedTuple):
    names: list[str]
    """In the order given."""
    files: dict[str, list[Path]]
    """The paths of those that are not runs of a workspace."""

    @property
    def runs(self) -> list[str]:
        return [name for name in dict.fromkeys(self.names) if name not in self.files]


def sources_of(arguments: Iterable[str]) -> Sources:
    names, files = list[str](), dict[str, list[Path]]()
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if not (name and equals and path) or os.path.exists(argument):  # noqa: PTH110
            name = path = argument
        # A run's name has neither of these, and a file has an extension.
        if equals or "." in path or os.sep in path:
            paths = files.setdefault(name, [])
            paths += [] if Path(path) in paths else [Path(path)]
        if name == argument or names[-1:] != [name]:
            names.append(name)
    return Sources(names, files)


def pairs_of(names: list[str], paired: bool) -> list[Pair]:
    if len(names) < 2:
        raise InputError("Name a baseline and at least one run or file to compare with it.")
    if paired and len(names) % 2:
        raise InputError(f"--pairs takes each baseline and then its run, and {names[-1]} has none.")
    others = [name for name in names[1:] if name != names[0]] or names[:1]
    pairs = zip(names[::2], names[1::2], strict=True) if paired else [(names[0], n) for n in others]
    return list(dict.fromkeys((a, _again(b) if a == b else b) for a, b in pairs))


def with_repeats(runs: Mapping[str, Results], pairs: Sequence[Pair]) -> dict[str, Results]:
    return dict(runs) | {run: runs[name] for name, run in pairs if run == _again(name)}


def _again(name: str) -> str:
    """For something that is compared with itself."""
    return f"{name} (again)"
