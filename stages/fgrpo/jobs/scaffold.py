"""Laying a preset's files into a folder."""

from itertools import count
from pathlib import Path

from fgrpo.errors import InputError, suggest
from fgrpo.files import files_under, write_text

PRESETS = Path(__file__).parents[1] / "presets"
_IGNORED = (
    "/artifacts/",
    "/data/prepared/",
    "/.work/",
    "/dvc_plots/",
    "/tensorboard/",
    "/.dvc/cache/",  # DVC sees to these three only if it is set up inside a repository
    "/.dvc/tmp/",
    "/.dvc/config.local",
)


def preset_names() -> list[str]:
    return sorted(path.parent.name for path in PRESETS.glob("*/params.yaml"))


def create_workspace(root: Path, preset: str, force: bool) -> None:
    from fgrpo.jobs.store.cache import initialise  # here, since --help lists the presets
    from fgrpo.jobs.workspace import Workspace, with_stand_ins
    from fgrpo_cli.output.console import say

    if preset not in preset_names():
        raise InputError(f"There is no preset called '{preset}'. {suggest(preset, preset_names())}")
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file.")
    source = PRESETS / preset
    paths = {root / file.relative_to(source): file for file in files_under(source)}
    paths[root / ".dvc/plots/steps.json"] = PRESETS / "steps_plot.json"
    files = {target: file.read_text(encoding="utf-8") for target, file in paths.items()}
    # Stored under another name, or DVC would take it for a pipeline of the checkout.
    pipeline = (PRESETS / "pipeline.yaml").read_text(encoding="utf-8")
    files[root / "dvc.yaml"] = with_stand_ins(pipeline, Workspace(source).raw())
    in_the_way = [
        target
        for target, text in files.items()
        if target.exists() and target.read_bytes() != text.encode()
    ]
    if in_the_way and not force:
        raise InputError(f"{in_the_way[0]} exists. --force replaces it and keeps a backup.")

    root.mkdir(parents=True, exist_ok=True)
    if not (root / ".dvc").is_dir():
        initialise(root)
    for target in in_the_way:
        names = (target.with_name(f"{target.name}.bak{n or ''}") for n in count())
        backup = target.rename(next(name for name in names if not name.exists()))
        say(f"The earlier {target.name} is now {backup.name}.")
    for target, text in files.items():
        write_text(target, text)
    _ignore_artifacts(root / ".gitignore")


def _ignore_artifacts(gitignore: Path) -> None:
    present = gitignore.read_bytes() if gitignore.exists() else b""
    missing = [line.encode() for line in _IGNORED if line.encode() not in present.splitlines()]
    if missing:
        start = b"\n" if present and not present.endswith(b"\n") else b""
        gitignore.write_bytes(present + start + b"\n".join(missing) + b"\n")
