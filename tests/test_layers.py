import re
import subprocess
import sys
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


def test_no_packages_import_each_other():
    graph = {}
    for file in (library := ROOT / "stages/fgrpo").rglob("*.py"):
        own = file.relative_to(library).parts[0].removesuffix(".py")
        imported = re.findall(r"^\s*from fgrpo(?:\.| import )(\w+)", file.read_text(), re.M)
        graph.setdefault(own, set()).update(set(imported) - {own})
    assert set(TopologicalSorter(graph).static_order()) >= {"train", "model"}


def test_the_library_knows_nothing_of_the_command_line():
    pattern = re.compile(r"^\s*(from|import) (typer|rich|dvc|fgrpo_cli)\b", re.MULTILINE)
    assert [f for f in (ROOT / "stages").rglob("*.py") if pattern.search(f.read_text())] == []
