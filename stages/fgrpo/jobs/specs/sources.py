"""The user's own files that a job reads. They enter its spec by content."""

import json
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from fgrpo import layout
from fgrpo.config.data import MazeData
from fgrpo.config.params import Params
from fgrpo.errors import InputError
from fgrpo.files import Checksums, files_under, to_json, user_path, write_text
from fgrpo.jobs.specs.imports import imported_files

_BESIDE_A_MODEL = re.compile(
    r"(readme|licen[sc]e|notice|notes|pytorch_model).*|.*\.(md|rst|pdf|png|jpe?g|svg|log|gguf)",
    re.IGNORECASE,
)
"""Files that loading a model never reads."""


class Sources:
    def __init__(self, params: Params, root: Path) -> None:
        self._params, self.root = params, root
        self._checksum = cache(lambda path: source_checksum(path, root))

    def checker_code(self, name: str) -> dict[str, str]:
        if isinstance(data := self._params.data[name], MazeData):
            return {}
        reward = self.checksum(f"data.{name}.reward", data.reward_file)
        reward |= self.reward_inputs(name) if reward else {}
        return reward | self.checksum(f"data.{name}.verifiers", data.verifiers)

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
        if not model.source or not (path := self._resolve(setting, model.source)).is_dir():
            return {}
        if model.revision or not (path / "config.json").is_file():
            cause = "takes no revision" if model.revision else "has no config.json"
            raise InputError(f"{layout.PARAMS}: models.{name}: the folder {path} {cause}")
        return self.checksum(setting, model.source)

    def checksum(self, setting: str, path: str | None) -> dict[str, str]:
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
        return {path: self._checksum(path)}

    def _resolve(self, setting: str, path: str) -> Path:
        try:
            (found := self.root / user_path(path)).resolve()
        except (RuntimeError, ValueError):
            raise InputError(f"{layout.PARAMS}: {setting}: {path!r} is not a valid path") from None
        return found


def content_checksum(name: str, root: Path) -> str:
    """Of what acts: a Python file with its imports, and a model without its papers."""
    path = root / user_path(name)
    checksum = Checksums(root / layout.CHECKSUMS, strict=True)
    if path.suffix == ".py" and (imports := imported_files(path, root)):
        return checksum.of_files([path.resolve(), *imports], path.resolve().parent)
    if (path / "config.json").is_file():
        read = [file for file in files_under(path) if not _BESIDE_A_MODEL.fullmatch(file.name)]
        return checksum.of_files(read, path)
    return checksum(path)


def source_checksum(name: str, root: Path) -> str:
    """As a spec holds it.

    Version 0.1.0 took a Python file alone and a model's folder whole. Its checksum goes on standing
    for the content that was there when a later version first saw the workspace.
    """
    content, record = content_checksum(name, root), root / layout.ADOPTED
    adopted: dict[str, str] = {}
    with suppress(OSError, ValueError):
        adopted = json.loads(record.read_bytes())
    if content in adopted:
        return adopted[content]
    whole = Checksums(root / layout.CHECKSUMS, strict=True)(root / user_path(name))
    if whole != content and whole not in adopted.values() and _stands_for(whole, content, root):
        write_text(record, to_json(adopted | {content: whole}))
        return whole
    return content


def _stands_for(whole: str, content: str, root: Path) -> bool:
    texts = []
    for pattern in (layout.manifest("*", "*"), layout.spec("*", "*")):
        for path in root.glob(pattern):
            with suppress(OSError):
                texts.append(path.read_text(errors="replace"))
    naming = [text for text in texts if whole in text]
    return bool(naming) and all(content in text for text in naming if '"contents":' in text)
