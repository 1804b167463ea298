import ast
import re
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from commands import ROOT


@pytest.mark.parametrize(
    ("modules", "unwanted"),
    [
        ("fgrpo", "torch polars pydantic"),
        ("fgrpo_cli.main", "torch polars pydantic dvc"),
        (
            "fgrpo.jobs.comparisons, fgrpo.prepare.stage, fgrpo.evaluate.stage, "
            "fgrpo.train.start, fgrpo.evaluate.responses, "
            "fgrpo.jobs.standalone, fgrpo.grading.worker, fgrpo.tasks.math.checker",
            "torch dvc",
        ),
    ],
)
def test_light_paths_stay_light(modules, unwanted):
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(loaded) & set(unwanted.split()) == set()


def imports():
    """What each module imports, also inside functions, and not for annotations alone."""
    files = {
        ".".join(file.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): file
        for top, package in ((ROOT / "stages", "fgrpo"), (ROOT, "fgrpo_cli"))
        for file in (top / package).rglob("*.py")
    }

    def names(node):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in files else node.module
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from (name for child in ast.iter_child_nodes(node) for name in names(child))

    return {module: set(names(ast.parse(file.read_bytes()))) for module, file in files.items()}


IMPORTS = imports()


def part(module):
    """A module's package. Each of the job layer's counts by itself, since stages import `specs`."""
    words = module.split(".")
    return ".".join(words[: 3 if words[1:2] == ["jobs"] else 2 if words[0] == "fgrpo" else 1])


@pytest.mark.parametrize("unit", [str, part], ids=["modules", "packages"])
def test_imports_form_no_circle(unit):
    graph = defaultdict(set)
    for module, imported in IMPORTS.items():
        graph[unit(module)] |= set(map(unit, imported)) - {unit(module)}
    assert unit("fgrpo.train.stage") in TopologicalSorter(graph).static_order()


@pytest.mark.parametrize(
    ("imported", "allowed"),
    [
        (r"typer|rich|fgrpo_cli", r"fgrpo_cli"),
        (r"dvc", r"fgrpo\.jobs\.store\.cache"),
        (r"fgrpo\.jobs\.(?!specs)\w+", r"fgrpo\.jobs|fgrpo\.api|fgrpo_cli"),
    ],
    ids=["the library has no command line", "one file has DVC", "no stage looks into the store"],
)
def test_who_imports_what(imported, allowed):
    users = {m for m in IMPORTS if any(re.match(rf"({imported})\b", name) for name in IMPORTS[m])}
    assert users
    assert {module for module in users if not re.match(allowed, module)} == set()
