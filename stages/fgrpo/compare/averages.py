"""Which benchmarks are averaged."""

import re
from collections.abc import Mapping, Sequence

from fgrpo.config.catalogue import CATALOGUE
from fgrpo.errors import InputError, suggest


def averages_of(benchmarks: Sequence[str], given: Mapping[str, list[str]]) -> dict[str, list[str]]:
    for name, members in given.items():
        if name in benchmarks:
            raise InputError(f"The average '{name}' has the name of a benchmark. Give it another.")
        for member in members:
            if member not in benchmarks:
                raise InputError(
                    f"The average '{name}' names '{member}', which is not a benchmark here. "
                    f"{suggest(member, benchmarks)}"
                )
    return dict(given) or _by_default(benchmarks)


def _by_default(benchmarks: Sequence[str]) -> dict[str, list[str]]:
    """As in the paper where there are known benchmarks of both kinds, and otherwise all."""
    is_math = {_plain(name): entry["task"] == "math" for name, entry in CATALOGUE.items()}
    found = {
        name: [benchmark for benchmark in benchmarks if is_math.get(_plain(benchmark)) is kind]
        for name, kind in (("in_domain", True), ("out_of_domain", False))
    }
    if not all(found.values()) or all(len(members) == 1 for members in found.values()):
        found = {"average": list(benchmarks)}
    return {name: of for name, of in found.items() if len(of) > 1 and name not in benchmarks}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
