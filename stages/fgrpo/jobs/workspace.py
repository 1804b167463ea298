"""A workspace: a folder with params.yaml and dvc.yaml. Making one, and keeping it fit for DVC."""

import json
import re
import sysconfig
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Self

from fgrpo import layout
from fgrpo.config.params import Params
from fgrpo.config.validation import validate
from fgrpo.errors import InputError, suggest
from fgrpo.files import files_under, write_text
from fgrpo.jobs.params_file import Overrides, Raw, overridden, read_raw
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.store.keys import keep_folders
from fgrpo.layout import PRESETS, preset_names
from fgrpo.progress import Display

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
_NO_OUTPUTS = (
    "# A name such as ../notes in params.yaml leads here, and DVC stops before deleting it.",
    "/artifacts/*.json",
    "/artifacts/manifests/*.json",
)


@dataclass
class Workspace:
    root: Path
    display: Display = field(default_factory=Display)

    def __post_init__(self) -> None:
        self.root = self.root.absolute()

    @classmethod
    def search(cls, start: Path, display: Display) -> Self | None:
        """The workspace that holds the folder `start`."""
        for folder in (start, *start.parents):
            if (folder / layout.PARAMS).is_file() and (folder / "dvc.yaml").is_file():
                return cls(folder, display)
        return None

    def raw(self) -> Raw:
        return read_raw(self.root / layout.PARAMS)

    def params(self, overrides: Overrides | None = None) -> Params:
        source = f"{layout.PARAMS} with this command's overrides" if overrides else layout.PARAMS
        raw = overridden(self.raw(), overrides or {})
        if overrides and overrides.keys() & {"seeds", "benchmarks"}:
            _drop_covered_extras(raw)
        return validate(Params, raw, source)

    def plan(self, overrides: Overrides | None = None) -> Plan:
        return Plan(self.params(overrides), self.root)

    def own_stages(self) -> list[str]:
        """The stages that the user has added to dvc.yaml."""
        theirs, ours = map(read_raw, (self.root / "dvc.yaml", PRESETS / "pipeline.yaml"))
        return [name for name in theirs.get("stages") or () if name not in ours["stages"]]

    def ready_for_dvc(self) -> None:
        """Supplies what plain `dvc repro` needs, and mends what a kill can leave."""
        if not (self.root / ".dvc").is_dir():
            raise InputError(f"{self.root} has no .dvc folder. Run `dvc init` there.")
        self.link_command()
        self.fill_in_defaults()
        if any(self.root.glob(layout.manifest("*", "*"))):
            keep_folders(self.root, *layout.OPTIONAL_FOLDERS)  # `dvc pull` does not bring them
        try:
            with suppress(FileNotFoundError):
                json.loads((self.root / ".dvc/tmp/rwlock").read_bytes())
        except ValueError:
            from fgrpo.jobs.store.cache import Cache

            Cache(self.root)  # which mends DVC's list of running jobs

    def link_command(self) -> None:
        """dvc.yaml looks here for `fgrpo`, so `dvc repro` works in an environment not activated."""
        link, script = self.root / layout.COMMAND, Path(sysconfig.get_path("scripts")) / "fgrpo"
        if script.exists() and link.resolve() != script.resolve():
            with suppress(OSError):  # another command is making it, or links are not supported
                link.parent.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(script)

    def fill_in_defaults(self) -> None:
        """Gives DVC the sections that params.yaml leaves out, and the runs' folders."""
        raw, path = self.raw(), self.root / "dvc.yaml"
        text = path.read_bytes().decode(errors="replace")
        if (wanted := with_default_lists(text, raw)) != text:
            write_text(path.resolve(), wanted)
        if not raw.get("runs"):
            absent = (folder for folder in layout.RUN_FOLDERS if not (self.root / folder).exists())
            keep_folders(self.root, *absent)


def create_workspace(workspace: Workspace, preset: str, force: bool = False) -> None:
    """Lays a preset's files into a folder. `force` replaces those in the way, with a backup."""
    from fgrpo.jobs.store.cache import Cache, initialise

    root = workspace.root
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
    files[root / "dvc.yaml"] = with_default_lists(pipeline, Workspace(source).raw())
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
        workspace.display.say(f"The earlier {target.name} is now {backup.name}.")
    for target, text in files.items():
        write_text(target, text)
    _add_lines(root / ".gitignore", _IGNORED)
    _add_lines(root / ".dvcignore", _NO_OUTPUTS)
    workspace.link_command()
    if (root / "dvc.lock").exists():
        workspace.ready_for_dvc()
        Cache(root).load().record([])  # or a newer dvc.yaml would rerun every job


def _add_lines(path: Path, lines: tuple[str, ...]) -> None:
    present = path.read_bytes() if path.exists() else b""
    if missing := [line.encode() for line in lines if line.encode() not in present.splitlines()]:
        start = b"\n" if present and not present.endswith(b"\n") else b""
        path.write_bytes(present + start + b"\n".join(missing) + b"\n")


def with_default_lists(pipeline: str, raw: Raw) -> str:
    """dvc.yaml's text, with defaults for the lists that params.yaml leaves out.

    DVC refuses a list that both files define, so dvc.yaml cannot hold a default for good.
    """
    note = "  # fgrpo keeps this line while params.yaml leaves these out"
    pipeline = re.sub(rf".*{note}\r?\n", "", pipeline)
    absent = ", ".join(f"{k}: {v}" for k, v in {"runs": {}, "seeds": [0]}.items() if k not in raw)
    line = f"  - {{{absent}}}{note}\n" if absent else ""
    return re.sub(r"(?m)^vars:\r?\n", lambda found: found[0] + line, pipeline, count=1)


def _drop_covered_extras(raw: Raw) -> None:
    """A command with more seeds or benchmarks lists its jobs under `extra`, and may be repeated."""
    with suppress(KeyError, TypeError, AttributeError):  # validation names the mistake
        for key, entry in list(raw["extra"].get("seeds", {}).items()):
            if entry["run"] in raw["runs"] and entry["seed"] in raw["seeds"]:
                del raw["extra"]["seeds"][key]
        for key, entry in list(raw["extra"].get("rollouts", {}).items()):
            if entry["data"] in raw["benchmarks"]:
                del raw["extra"]["rollouts"][key]
