"""Writing files whole or not at all, and naming them by content."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fgrpo.errors import InputError


def user_path(name: str | os.PathLike[str]) -> Path:
    """`~` is the home folder. A name such as `~nobody` stays, and is then simply not found."""
    if "\0" in str(name):
        raise InputError(f"{name!r} is not a valid path.")
    return Path(os.path.expanduser(name))  # noqa: PTH111


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to; it becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A fixed name, so that a retry overwrites what a killed writer left.
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_bytes(text.encode())


def update_text(path: Path, text: str) -> None:
    """Leaves a file alone that holds this already."""
    if not path.is_file() or path.read_bytes() != text.encode():
        write_text(path, text)


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    with atomic(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def flush(path: Path) -> None:
    """Force a file, or every file in a folder, to disk."""
    for file in files_under(path):
        with file.open("rb") as handle:
            os.fsync(handle.fileno())


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def link(source: Path, target: Path) -> None:
    """A second name for a file, or for each file of a folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, copy_function=_link_file)
    else:
        _link_file(source, target)


def _link_file(source: str | Path, target: str | Path) -> None:
    try:
        # Not to a symbolic link into DVC's cache, whose target `dvc gc` may delete.
        os.link(os.path.realpath(source), target)
    except OSError:  # a file system without hard links
        shutil.copy2(source, target)


def files_under(path: Path, follow_links: bool = True) -> list[Path]:
    """The file itself, or a folder's files in order, without hidden ones and `__pycache__`."""

    def walk(folder: Path, above: tuple[os.stat_result, ...]) -> Iterator[Path]:
        stat = folder.stat()
        if any(os.path.samestat(stat, other) for other in above):  # links can form a circle
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith((".", "__pycache__")):
                continue
            if entry.is_file():
                yield folder / entry.name
            elif entry.is_dir(follow_symlinks=follow_links):
                yield from walk(folder / entry.name, (*above, stat))

    return list(walk(path, ())) if path.is_dir() else [path]


class Checksums:
    """SHA-256 of files and folders. Large files are read again only when they change."""

    REMEMBER_FROM_BYTES = 2**18

    def __init__(self, memory: Path, strict: bool = False) -> None:
        """`strict` also sees a change that keeps a file's date, and takes a new link for one."""
        self._memory, self._strict = memory, strict

    def __call__(self, path: Path) -> str:
        return self.of_files(files_under(path), path) if path.is_dir() else self._of_file(path)

    def of_files(self, files: Iterable[Path], folder: Path) -> str:
        def name(file: Path) -> str:
            inside = str(file).removeprefix(f"{folder}{os.sep}")  # relpath is ten times as slow
            return inside if inside != str(file) else os.path.relpath(file, folder)

        return digest(json.dumps([(name(file), self._of_file(file)) for file in files]))

    def _of_file(self, path: Path) -> str:
        stat = path.stat()
        # A user can save a small file twice within one tick of the file system's clock.
        if stat.st_size < self.REMEMBER_FROM_BYTES * (64 if self._strict else 1):
            return hashlib.sha256(path.read_bytes()).hexdigest()
        changed = stat.st_ctime_ns if self._strict else 0
        identity = (stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, changed)
        entry = self._memory / "-".join(map(str, identity))
        if entry.exists() and len(known := entry.read_text()) == 64:
            return known
        checksum = _sha256(path)
        self._memory.mkdir(parents=True, exist_ok=True)
        entry.write_text(checksum)
        return checksum


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()
