"""Each guide is followed from an empty folder. FGRPO_WHOLE_GUIDES=1 does so at full size.

A `sh` block is run, and a `text` block is what the one before it prints. A block that begins with
a file's name is saved. `console` blocks need a GPU.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import warm
from commands import ACTIVE, ROOT, TINY_MAZE, edit
from fgrpo.config.runtime import Runtime

WHOLE = bool(os.environ.get("FGRPO_WHOLE_GUIDES"))
SMALLER = {
    "for a in 2 3 4 5": "for a in 2",
    "--n 16": "--n 4",
    "steps 100": "steps 2",
    "steps: 100": "steps: 2",
    "steps: 16, prompts: 6": "steps: 1, prompts: 1",
    "steps: 4, prompts: 2, group_size: 4": "steps: 1, prompts: 1, group_size: 2",
    "steps: 12, batch: 2": "steps: 1, batch: 1",
    "steps: 3, prompts: 2, group_size: 4": "steps: 1, prompts: 1, group_size: 2",
    "limit: 8}": "limit: 1}",
    "max_new_tokens: 80": "max_new_tokens: 6",
    "max_new_tokens: 96": "max_new_tokens: 24",
    "count: 48": "count: 2",
    "steps: 10, batch: 4": "steps: 1, batch: 2",
    "steps: 4\n  prompts: 4": "steps: 1\n  prompts: 4\n  group_size: 2",
    "limit: 12}": "limit: 2}",
    "[sums_test, puzzles_test]": "[sums_test]",
    "n: 256": "n: 64",
    "seeds: [0, 1]": "seeds: [0]",
}
GIT = {
    f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
}


def blocks(page):
    text = (ROOT / "docs" / page).read_text()
    for whole, small in {} if WHOLE else SMALLER.items():
        text = text.replace(whole, small)
    return re.findall(r"^```(\w+)\n(.*?)\n```", text, re.DOTALL | re.MULTILINE)


def run(command, folder):
    """The output, and the folder in which the command ends."""
    script = f"set -e; exec 2>&1\n{command} || exit\necho; pwd"
    env = (ACTIVE if WHOLE else warm.with_command(ACTIVE)) | GIT
    done = subprocess.run(
        ["bash", "-c", script], cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stdout, f"{command}\n{done.stdout}"
    output, _, folder = done.stdout.rstrip().rpartition("\n")
    if command.startswith("fgrpo init") and not WHOLE:
        edit(Path(folder), TINY_MAZE)
    return f"{output}\n", Path(folder)


def follow(guide, folder):
    """What the last `sh` block printed."""
    for language, text in blocks(f"guides/{guide}.md"):
        heading = text.partition("\n")[0]
        if language == "sh":
            printed = ""
            for command in re.split(r"\n(?! |done)", text):
                output, folder = run(command.replace("\ndone", " || exit\ndone"), folder)
                printed += output
            print(text, printed, sep="\n")
        elif language == "text":
            # The numbers depend on the size and the machine. The rows' labels do not.
            labels = set(re.findall(r"^[A-Za-z]\w+", text, re.MULTILINE)) - {"Starred"}
            assert labels and labels <= set(re.findall(r"^\w+", printed, re.MULTILINE)), printed
        elif heading == "# In params.yaml, replace these keys":
            edit(folder, YAML(typ="safe").load(text))
        elif heading.startswith("# "):
            (folder / heading[2:]).write_text(f"{text}\n")
        elif language != "console":
            assert Runtime(**YAML(typ="safe").load(text)["runtime"]).slurm
    return printed


@pytest.mark.full
@pytest.mark.parametrize(
    ("guide", "result"),
    [
        ("evaluate", "SmolLM2-135M-Instruct.csv"),
        ("own-task", "countdown/artifacts/weights/fgrpo-0/model.safetensors"),
        ("mixture", "mixed/artifacts/compare/report.html"),
        ("code", "coding/artifacts/evals/fgrpo-0-held_out/counts.csv"),
        ("agent", "agent/artifacts/evals/fgrpo-0-held_out/counts.csv"),
        ("own-method", "idea/artifacts/evals/soft-0-maze_test/counts.csv"),
        ("paper", "mazes/artifacts/compare/report.html"),
    ],
)
def test_a_guide_reaches_its_result(guide, result, tmp_path):
    follow(guide, tmp_path)
    assert (tmp_path / result).stat().st_size


@pytest.mark.full
def test_a_colleague_gets_the_sweep_without_training_and_python_reads_it(tmp_path):
    printed = follow("sweep", tmp_path)
    assert "Nothing to run" in printed and "fgrpo_g1_group_size4" in printed
    assert (tmp_path / "study/artifacts/sweep/report.html").is_file()
    # The block that needs a server is left out.
    code = "\n".join(text for _, text in blocks("reference/python.md") if "server=" not in text)
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "out/report.html").is_file()
