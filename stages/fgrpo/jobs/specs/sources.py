"""The user's own files that settings name. They enter a job's spec by content."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Self

from pydantic import Field

from fgrpo import layout
from fgrpo.config.base import Settings
from fgrpo.config.data import MazeData
from fgrpo.config.params import Params
from fgrpo.errors import InputError
from fgrpo.files import Checksums, digest, files_under, user_path
from fgrpo.model.source import OWN_TEMPLATE
from fgrpo.user_inputs.record import is_sqlite_scratch

BESIDE_A_MODEL = re.compile(
    r"(readme|licen[sc]e|notice|notes|pytorch_model).*|.*\.(md|rst|pdf|png|jpe?g|svg|log|gguf)",
    re.IGNORECASE,
)
"""Files that loading a model never reads."""


class Alias(Settings):
    checksum: str
    """Stands for a source in specs, for as long as these files have these checksums."""
    files: dict[str, str]


class Upgrade(Settings):
    """What the migration found in a workspace of an older format. It is empty in a new one."""

    aliases: dict[str, Alias] = Field(default_factory=dict)
    """By a source's checksum."""
    replaced_inputs: dict[str, str] = Field(default_factory=dict)
    """Checksums in manifests, each with the one that has taken its place."""
    same_specs: dict[str, str] = Field(default_factory=dict)
    """By job, a digest of the planned spec for which its stored one stands."""
    corrected: list[str] = Field(default_factory=list)
    """The jobs whose stored results were wrong."""
    notes: dict[str, str] = Field(default_factory=dict)
    """By job, what `status` says of its stored result."""
    dtype: str = "auto"
    """The runtime.dtype under which the stored results stand, whatever they were made in."""

    @classmethod
    def read(cls, root: Path) -> Self:
        path = root / layout.UPGRADE
        return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()


class UserFiles:
    """Checks the paths in settings, and gives each with its checksum."""

    def __init__(self, params: Params, root: Path) -> None:
        self._params, self.root, self.upgrade = params, root, Upgrade.read(root)
        self.checksum = cache(self._checksum)

    def checker_code(self, name: str) -> dict[str, str]:
        if isinstance(data := self._params.data[name], MazeData):
            return {}
        found = self.checksum(f"data.{name}.reward", data.reward_file)
        found = found | self.reward_inputs(name) if found or data.many_turns else {}
        # A workspace plans before its checkout is made. The check names the command.
        if data.verifiers and (self.root / user_path(data.verifiers)).exists():
            found |= self.checksum(f"data.{name}.verifiers", data.verifiers)
        return found

    def reward_inputs(self, name: str) -> dict[str, str]:
        setting = f"data.{name}.reward_inputs"
        found: dict[str, str] = {}
        for path in self._params.data[name].reward_inputs:
            folder = self._resolve(setting, path).resolve()
            if any(folder in (self.root / made).resolve().parents for made in layout.MADE):
                raise InputError(
                    f"{layout.PARAMS}: {setting}: {path} holds outputs of this workspace. "
                    "Name the files in it that the reward reads."
                )
            found |= self.checksum(setting, path)
        return found

    def model_folder(self, name: str) -> dict[str, str]:
        model, setting = self._params.models[name], f"models.{name}.source"
        own = None if model.chat_template == OWN_TEMPLATE else model.chat_template
        template = self.checksum(f"models.{name}.chat_template", own)
        if not model.source or not (path := self._resolve(setting, model.source)).is_dir():
            return template
        if model.revision or not (path / "config.json").is_file():
            cause = "takes no revision" if model.revision else "has no config.json"
            raise InputError(f"{layout.PARAMS}: models.{name}: the folder {path} {cause}")
        return self.checksum(setting, model.source) | template

    def _checksum(self, setting: str, path: str | None) -> dict[str, str]:
        if path is None:
            return {}
        found = self._resolve(setting, path)
        # Its checksum would be taken before the job that rewrites it has run.
        if any(found.resolve().is_relative_to((self.root / f).resolve()) for f in layout.MADE):
            raise InputError(
                f"{layout.PARAMS}: {setting}: {path} is an output of this workspace. "
                "Copy it to another folder, and name the copy."
            )
        if not found.exists():
            raise InputError(f"{layout.PARAMS}: {setting}: there is no {found}")
        return {path: source_checksum(path, self.root)}

    def _resolve(self, setting: str, path: str) -> Path:
        try:
            (found := self.root / user_path(path)).resolve()
        except (RuntimeError, ValueError):
            raise InputError(f"{layout.PARAMS}: {setting}: {path!r} is not a valid path") from None
        return found


def source_files(path: Path) -> list[Path]:
    """The files of a source. A model's README, licence and pictures are left out."""
    files = [file for file in files_under(path) if not is_sqlite_scratch(file)]
    parts = any(file.suffix == ".safetensors" or "tokenizer" in file.name for file in files)
    model = parts and (path / "config.json").is_file()
    return [file for file in files if not (model and BESIDE_A_MODEL.fullmatch(file.name))]


def content_checksum(name: str, root: Path) -> str:
    """The checksum of a source. A Python file's includes its folder, where it finds its imports."""
    path, checksum = root / user_path(name), Checksums(root / layout.CHECKSUMS, strict=True)
    if path.is_dir():
        return checksum.of_files(source_files(path), path)
    folder = Path(os.path.normpath(name)).parent
    placed = path.suffix == ".py" and folder != Path()
    return digest(f"{folder} {checksum(path)}") if placed else checksum(path)


def source_checksum(name: str, root: Path) -> str:
    """The checksum that stands for a source in specs."""
    content = content_checksum(name, root)
    if not (alias := Upgrade.read(root).aliases.get(content)):
        return content
    checksum = Checksums(root / layout.CHECKSUMS, strict=True)
    same = all((root / p).exists() and checksum(root / p) == was for p, was in alias.files.items())
    return alias.checksum if same else digest(content)
