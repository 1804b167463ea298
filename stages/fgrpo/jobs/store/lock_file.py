"""Writing DVC's lock files whole or not at all. DVC rewrites them in place."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from dvc.stage.serialize import to_lockfile
from dvc.utils.serialize import dumps_yaml, loads_yaml

from fgrpo.files import atomic, write_text


class LockFile:
    """dvc.lock, which DVC would also parse again for every job."""

    def __init__(self, path: Path) -> None:
        self._path, self._head = path, ""
        self._written: str | None = None
        self._entries: dict[str, str] = {}

    def update(self, stages: list[Any], commands: dict[str, str]) -> None:
        """Other entries take on `commands`, so that a newer dvc.yaml reruns nothing."""
        found = self._path.read_text("utf-8") if self._path.exists() else ""
        if found != self._written:
            lock: dict[str, Any] = {"schema": "2.0"} | (loads_yaml(found) or {})
            self._entries = {
                name: _text({name: entry | {"cmd": commands.get(name, entry["cmd"])}})
                for name, entry in lock.pop("stages", {}).items()
            }
            self._head = dumps_yaml(lock) + "stages:\n"
        self._entries |= {stage.name: _text(to_lockfile(stage)) for stage in stages}
        self._written = self._head + "".join(self._entries.values())
        if self._written != found:
            write_text(self._path.resolve(), self._written)


def write_rwlock_whole(fs: Any) -> None:
    """DVC's list of running jobs. Emptied by a kill, it would stop the next `dvc repro`."""
    plain = fs.open

    def open_file(path: str, mode: str = "r", **options: Any) -> Any:
        if mode == "w" and Path(path).name == "rwlock":
            return _replacing(Path(path))
        return plain(path, mode, **options)

    fs.open = open_file


@contextmanager
def _replacing(path: Path) -> Iterator[TextIO]:
    with atomic(path) as partial, partial.open("w", encoding="utf-8") as file:
        yield file


def _text(entry: dict[str, Any]) -> str:
    return str(dumps_yaml({"stages": entry})).removeprefix("stages:\n")
